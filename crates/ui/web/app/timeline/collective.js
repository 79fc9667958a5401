// One collective call on all its ranks, with the one that came last.

import { colour } from "app/categories.js";
import { greatest, smallest } from "app/data/rows.js";
import { cell, time } from "app/format.js";
import { html } from "app/html.js";
import { Term } from "app/parts/basics.js";
import { Limited } from "app/parts/limited.js";
import { useParameter } from "app/route.js";

/** @import { Declarations, Details, Place, Rank } from "app/data/types.js" */

/** @typedef {{index: number, start: number, end: number, isLast: boolean, place: Place | undefined}} Member */

/** With more ranks than this, the latest are listed first. */
const MOST_IN_ORDER = 8;

/** @type {Declarations} */
const FIGURES = {
  op: {},
  bytes: { unit: "bytes" },
  last_rank: {},
  start_skew_us: { unit: "us" },
  transfer_us: { unit: "us" },
  busbw_gbps: { unit: "gbps" },
};

/**
 * The ranks of the selected event's call; none if it is in no call.
 * @param {Details | undefined} details
 * @param {Rank[]} ranks
 * @returns {Member[]}
 */
export function membersOf(details, ranks) {
  if (!details?.collective) return [];
  const { members, last_rank: last } = details.collective;
  const places = [...details.links, ...(details.place ? [details.place] : [])];
  const byRank = Map.groupBy(places, (place) => place.index);
  return members.map((/** @type {[number, number[]]} */ [index, [start, end]]) => {
    // The selected rank's links also hold the call's issue and launch. Its work is what ends with the call.
    /** @param {Place} place */
    const distance = (place) =>
      Math.abs(ranks[index].start_us + place.start_us + place.duration_us - end);
    const place = byRank.get(index)?.toSorted((a, b) => distance(a) - distance(b))[0];
    return { index, start, end, isLast: ranks[index].rank === last, place };
  });
}

/** @param {{call: NonNullable<Details["collective"]>}} props */
export function CallFigures({ call }) {
  return Object.entries(FIGURES).map(
    ([column, declaration]) =>
      html`<dt><${Term} column=${column} table="collectives" /></dt>
        <dd>${cell(declaration, call[column])}</dd>`,
  );
}

/** @param {{members: Member[], ranks: Rank[], onReveal: (place: Place) => void, onGather: (on: boolean) => void}} props */
export function Members({ members, ranks, onReveal, onGather }) {
  const [together] = useParameter("together");
  const first = smallest(members.map(({ start }) => start));
  const arrival = greatest(members.map(({ start }) => start));
  const length = greatest(members.map(({ end }) => end)) - first || 1;
  /** @type {(from: number, to: number, category: string) => unknown} */
  const stretch = (from, to, category) =>
    to > from &&
    html`<i
      style=${{ left: `${(100 * (from - first)) / length}%`, width: `${(100 * (to - from)) / length}%`, background: colour(category) }}
    ></i>`;
  /** @param {Member} member */
  const row = ({ index, start, end, isLast, place }) => {
    const waited = Math.min(end, arrival) - start;
    return html`<li class=${isLast ? "last" : ""}>
      <button
        class="plain"
        data-tip="It began ${time(start - first)} after the first rank, waited ${time(waited)} for the last, and took ${time(end - start)} in all."
        onClick=${() => place && onReveal(place)}
      >
        <span>Rank ${ranks[index].rank}</span>
        <span class="stretches">
          ${stretch(start, start + waited, "waiting")}${stretch(start + waited, end, "transfer")}
        </span>
        <span>${isLast && "last, "}+${time(start - first)}</span>
      </button>
    </li>`;
  };
  const listed =
    members.length > MOST_IN_ORDER ? members.toSorted((a, b) => b.start - a.start) : members;
  return html`<section class="pane" aria-label="The call on all its ranks">
    <div class="titled">
      <h2>On ${members.length} ranks</h2>
      <button aria-pressed=${Boolean(together)} onClick=${() => onGather(!together)}>
        Show only their tracks
      </button>
    </div>
    <${Limited} name="Ranks of the call" kind="members" items=${listed} show=${row} />
  </section>`;
}

// All ranks on the aligned clock.

import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { greatest, groupBy, smallest, sum } from "app/data/rows.js";
import { time } from "app/format.js";
import { useAnswer } from "app/hooks.js";
import { html } from "app/html.js";
import { around } from "app/leads.js";
import { Swatch, when } from "app/parts/basics.js";
import { amend, go } from "app/route.js";
import { Tracks } from "app/timeline/canvas.js";
import { Members, membersOf } from "app/timeline/collective.js";
import { layOut, layOutMembers, unfolded } from "app/timeline/layout.js";
import { Found, Linked, Path, Selected } from "app/timeline/panel.js";
import { RangeSums, parseRange, rangeText } from "app/timeline/range.js";
import { useZoom } from "app/timeline/zoom.js";

/** @import { Context, PathSegment, Place, Rank } from "app/data/types.js" */
/** @import { Actions } from "app/timeline/input.js" */
/** @import { LaneId } from "app/timeline/layout.js" */

const TYPING_PAUSE_MS = 200;
const MERGED_TIP =
  "A search counts merged events, but lists of matches and links lack them. `rankwise view` shows each one.";
const LEGEND = [
  ["host", "Operator"],
  ["annotation", "Annotation"],
  ["data_loader", "Data loader"],
  ["communication", "Communication"],
  ["runtime", "Runtime call"],
  ["kernel", "Kernel"],
  ["memcpy", "Copy"],
  ["memset", "Fill"],
  ["python", "Python"],
];
const HELP = [
  ["Click", "Select an event, and see its links. Esc clears."],
  ["Drag", "Measure a range, and sum what is in it. A drag in the ruler takes all tracks."],
  ["W, S", "Zoom at the pointer, as does Ctrl with the wheel."],
  ["A, D", "Pan, as do the arrows and a drag with Shift."],
  ["F, 0", "Fit the selection, or show everything."],
];

/** @param {{context: Context}} props */
export function Timeline({ context }) {
  const { source, run, version } = context;
  const summary = useAnswer(() => source.summary(run), [version, run]);
  return when(
    summary,
    ({ ranks, merged_us }) =>
      html`<${OfRanks} context=${context} ranks=${ranks} merged=${merged_us} />`,
  );
}

/**
 * The address's part for a selection. There is one at a time: an event or a range.
 * @param {{index: number, key: number}} [event]
 */
function selecting(event) {
  return { event: event && `${event.index}.${event.key}`, range: undefined };
}

/**
 * The track on which the critical path spends most time.
 * @param {PathSegment[]} segments
 * @returns {LaneId | undefined}
 */
function mostUsed(segments) {
  const tracks = groupBy(segments, ([index, track]) => `${index}.${track}`).map(([, own]) => ({
    index: own[0][0],
    track: own[0][1],
    lane: 0,
    micros: sum(own.map(([, , , duration]) => duration)),
  }));
  return tracks.toSorted((a, b) => b.micros - a.micros).at(0);
}

/** @param {{context: Context, ranks: Rank[], merged?: number}} props */
function OfRanks({ context, ranks, merged = 0 }) {
  const { source, run, version, rank, route } = context;
  const zoom = useZoom(ranks, route);
  const range = parseRange(route.range);
  const [index, key] = (route.event ?? "").split(".").map(Number);
  const selection = useAnswer(
    () => (route.event ? source.event(run, index, key) : undefined),
    [version, route.event],
  );
  const only = rank === undefined ? undefined : context.ranks.indexOf(rank);
  const found = useAnswer(
    () => (route.search ? source.search(run, route.search, only) : undefined),
    [version, route.search, only],
  );
  const path = useAnswer(
    () => (route.path ? source.criticalPath(run) : undefined),
    [version, route.path],
  );
  const members = useMemo(() => membersOf(selection.value, ranks), [selection.value, ranks]);
  const { bands, revealed, toggle, bringIntoSight } = useBands(context, ranks);

  // A link that says how the tracks are folded and scrolled is shown as it says.
  const opening = useRef(route.top || route.fold ? route : {}).current;
  useLayoutEffect(() => {
    if (route.path !== opening.path) bringIntoSight(mostUsed(path.value?.segments ?? []));
  }, [path.value]);
  useLayoutEffect(() => {
    if (route.event !== opening.event) bringIntoSight(selection.value?.place);
  }, [selection.value]);
  useLayoutEffect(() => {
    if (range && route.range !== opening.range) bringIntoSight({ ...range.tracks[0][0], lane: 0 });
  }, []);

  /** @param {Place} place */
  const reveal = (place) => {
    const [start, duration] = [ranks[place.index].start_us + place.start_us, place.duration_us];
    const isHidden = rank !== undefined && ranks[place.index].rank !== rank;
    const isGathered = bands.some(
      (band) => band.index === place.index && band.track === place.track,
    );
    go({
      ...selecting(place),
      ...around(start, duration),
      ...(isHidden && { rank: undefined }),
      ...(!isGathered && { together: undefined }),
    });
    zoom.show(start, duration);
    bringIntoSight(place);
  };
  /** @param {boolean} isOn */
  const gather = (isOn) => {
    if (!isOn) return go({ together: undefined });
    const first = smallest(members.map(({ start }) => start));
    const places = members.flatMap(({ place }) => place ?? []);
    return go({
      together: places.map((place) => `${place.index}.${place.track}.${place.lane}`).join("_"),
      ...around(first, greatest(members.map(({ end }) => end)) - first),
      top: undefined,
    });
  };
  /** @type {Actions} */
  const actions = {
    zoom,
    select: (event) => amend(selecting(event)),
    measure: (dragged) => amend({ ...selecting(), range: rangeText(dragged) }),
    fit: () => {
      const place = selection.value?.place;
      if (range) zoom.show(range.start, range.end - range.start);
      else if (place) zoom.show(ranks[place.index].start_us + place.start_us, place.duration_us);
      bringIntoSight(place);
    },
  };
  const marks = {
    search: (route.search ?? "").toLowerCase(),
    selection: selection.value,
    path: path.value?.segments,
    members,
    range,
  };
  const navigation = { ranks, onReveal: reveal };
  const nextMatch = () => {
    const matches = found.value?.matches ?? [];
    const at = matches.findIndex((match) => match.index === index && match.key === key);
    if (matches.length > 0) reveal(matches[(at + 1) % matches.length]);
  };

  return html`
    <div class="controls">
      <${Search} text=${route.search ?? ""} onEnter=${nextMatch} />
      <button aria-label="Zoom in" onClick=${() => zoom.scale(0.5)}>+</button>
      <button aria-label="Zoom out" onClick=${() => zoom.scale(2)}>−</button>
      <button onClick=${zoom.reset}>Show all</button>
      <${Switch} route=${route} name="path">Critical path<//>
      ${route.together && html`<button onClick=${() => gather(false)}>Show all tracks</button>`}
      <span class="faint" role="status">${time(zoom.span.end - zoom.span.start)} shown</span>
      ${merged > 0 && html`<span class="faint term" tabindex="0" data-tip=${MERGED_TIP}>This report merges events shorter than ${time(merged)}</span>`}
      <span class="end"><${Switch} route=${route} name="tall">Taller details<//></span>
    </div>
    <div class="timeline ${route.tall ? "tall" : ""}">
      <div class="card">
        <${Tracks}
          context=${context}
          bands=${bands}
          marks=${marks}
          actions=${actions}
          revealed=${revealed}
          onToggle=${toggle}
        />
      </div>
      <aside class="card" aria-label="Details">
        ${
          route.event &&
          when(
            selection,
            (details) => html`
              <${Selected} details=${details} ...${navigation} />
              ${members.length > 1 && html`<${Members} members=${members} onGather=${gather} ...${navigation} />`}
              ${details.links.length > 0 && html`<${Linked} links=${details.links} ...${navigation} />`}
            `,
          )
        }
        ${range && html`<${RangeSums} context=${context} range=${range} />`}
        ${!route.event && !range && html`<${Help} isSaved=${!source.live} />`}
        ${route.search && html`<section class="pane side">${when(found, (value) => html`<${Found} found=${value} ...${navigation} />`)}</section>`}
        ${route.path && html`<section class="pane side">${when(path, (value) => html`<${Path} path=${value} />`)}</section>`}
      </aside>
    </div>
  `;
}

/**
 * The tracks as the address has them folded or gathered.
 * @param {Context} context
 * @param {Rank[]} ranks
 */
function useBands({ rank, route: { fold, together } }, ranks) {
  const toggled = new Set(fold?.split("_"));
  const [revealed, setRevealed] = useState(/** @type {LaneId | undefined} */ (undefined));
  return {
    revealed,
    bands: useMemo(
      () => (together ? layOutMembers(ranks, together) : layOut(ranks, rank, toggled)),
      [ranks, rank, fold, together],
    ),
    /** @param {string} id */
    toggle: (id) => together || setToggled(toggled.symmetricDifference(new Set([id]))),
    /** @param {LaneId | null | undefined} lane */
    bringIntoSight(lane) {
      if (!lane || !ranks[lane.index]) return;
      if (!together) setToggled(unfolded(ranks, rank, toggled, lane));
      setRevealed({ ...lane });
    },
  };
}

/** @param {Set<string>} ids The bands that are not as they start. */
function setToggled(ids) {
  amend({ fold: [...ids].join("_") });
}

/** @param {{text: string, onEnter: () => void}} props */
function Search({ text, onEnter }) {
  const [typed, setTyped] = useState(text);
  const timer = useRef(0);
  // Only typing is written. A text that came from the address could overwrite a later one.
  const type = (/** @type {string} */ search) => {
    setTyped(search);
    clearTimeout(timer.current);
    timer.current = setTimeout(() => amend({ search }), TYPING_PAUSE_MS);
  };
  useEffect(() => () => clearTimeout(timer.current), []);
  useLayoutEffect(() => {
    const isTyping = document.activeElement instanceof HTMLInputElement;
    if (!isTyping) setTyped(text);
  }, [text]);
  return html`<input
    type="search"
    placeholder="Search events"
    aria-label="Search events"
    value=${typed}
    onInput=${(/** @type {{currentTarget: HTMLInputElement}} */ event) => type(event.currentTarget.value)}
    onKeyDown=${(/** @type {KeyboardEvent} */ event) => event.key === "Enter" && onEnter()}
  />`;
}

/** @param {{route: Context["route"], name: string, children: string}} props */
function Switch({ route, name, children }) {
  return html`<button
    aria-pressed=${Boolean(route[name])}
    onClick=${() => amend({ [name]: route[name] ? undefined : "1" })}
  >
    ${children}
  </button>`;
}

/** @param {{isSaved: boolean}} props */
function Help({ isSaved }) {
  return html`<section class="pane wide">
    <div class="legend">
      ${LEGEND.map(([category, name]) => html`<span><${Swatch} category=${category} />${name}</span>`)}
    </div>
    <dl class="facts">
      ${HELP.map(
        ([keys, effect]) =>
          html`<dt>${keys}</dt>
            <dd>${effect}</dd>`,
      )}
    </dl>
    ${isSaved && html`<p class="faint">A saved report lacks the arguments and call stacks of events. <span class="code">rankwise view</span> shows them.</p>`}
  </section>`;
}

// The job's shape, with each rank coloured by a figure of its account.

import { colour } from "app/categories.js";
import { greatest, groupBy, smallest, sum } from "app/data/rows.js";
import { counted, time } from "app/format.js";
import { definition, label } from "app/glossary.js";
import { html } from "app/html.js";
import { Bars } from "app/parts/bars.js";
import { Choice } from "app/parts/basics.js";
import { Scale } from "app/parts/heat-map.js";
import { RankGrid } from "app/parts/rank-grid.js";
import { link, useParameter } from "app/route.js";

/** @import { Job, RankAccount } from "app/data/questions.js" */

/** Less than this share of a step is drawn pale, however little the other ranks have. */
const FULL_COLOUR_SHARE = 0.1;
const HIGHEST_NAMED = 3;
const FAINTEST_NAMED = 0.1;
/** These are not a rank's own work. Where a peer has no trace, they hold the waiting for it. */
const IN_CALLS = ["exposed_transfer", "redundant_gradient_sync", "unseen_ranks"];

/** @param {{job: Job}} props */
export function Shape({ job: { account, copies, pipeline, lateness_us, world_size } }) {
  const { ranks } = account;
  const causes = account.losses
    .map(({ cause }) => cause)
    .filter((cause) => ranks.some(({ losses }) => losses.some((loss) => loss.cause === cause)));
  const measures = ["late", "late_to_calls", "busy", "waiting", ...causes];
  const [chosen, setMeasure] = useParameter("colour", "late");
  const measure = measures.includes(chosen) ? chosen : "late";
  const [selected, select] = useParameter("cell");

  const values = measure === "late_to_calls" ? lateness_us : valuesOf(ranks, measure);
  const least = measure === "busy" ? smallest(values) : 0;
  const most = Math.max(greatest(values), least + FULL_COLOUR_SHARE * account.step_us);
  const cells = ranks.map(({ rank, stage }, at) => ({
    rank,
    value: values[at],
    colour: colour("waiting"),
    strength: (values[at] - least) / (most - least || 1),
    tip: `Rank ${rank}${stage === null ? "" : `, stage ${stage}`}\n${label(measure)}: ${time(values[at])}`,
  }));
  const highest = cells
    .filter(({ strength }) => strength >= FAINTEST_NAMED)
    .toSorted((a, b) => b.value - a.value)
    .slice(0, HIGHEST_NAMED);
  const rank = ranks.find((one) => String(one.rank) === selected);
  const sideBySide = greatest(copies.map((copy) => copy.length));
  const parts = [
    pipeline && counted(pipeline.stages, "stage"),
    copies.length === 1 ? "1 copy of the model" : `${copies.length} copies of the model`,
    sideBySide > 1 && `${sideBySide} ranks side by side in each`,
  ];
  const doubt =
    ranks.length < (world_size ?? 0)
      ? `Only ${ranks.length} of ${world_size} ranks have a trace`
      : copies.flat(2).includes(null) && "The traces do not show every rank's place";
  const caption = doubt
    ? `${doubt}, so one copy of the model may be drawn as several.`
    : `The traces show ${parts.filter(Boolean).join(", ")}.`;
  return html`
    <div class="controls">
      <${Choice}
        name="Colour by"
        value=${measure}
        options=${measures.map((one) => [one, label(one)])}
        onChange=${setMeasure}
      />
      <span class="faint">${definition(measure, "shape")}</span>
    </div>
    <${RankGrid}
      name="Ranks by stage and copy"
      cells=${cells}
      copies=${copies}
      stageCount=${pipeline?.stages}
      selected=${rank?.rank}
      onSelect=${(/** @type {number} */ one) => select(String(one))}
    />
    <div class="legend">
      <span class="faint"
        ><${Scale} colour=${colour("waiting")} least=${time(least)} most=${time(most)}
      /></span>
      <span class="faint">${caption}</span>
      ${highest.length > 0 && html`<span>Highest:</span>`}
      ${highest.map((cell) => html`<a href=${link({ cell: String(cell.rank) })}>rank ${cell.rank}, ${time(cell.value)}</a>`)}
    </div>
    ${rank && html`<${Compared} rank=${rank} ranks=${ranks} causes=${causes} />`}
  `;
}

/** @param {RankAccount} rank */
function busy({ step_us, waiting_us, losses }) {
  const inCalls = losses.filter(({ cause }) => IN_CALLS.includes(cause));
  return step_us - waiting_us - sum(inCalls.map(({ us_per_step }) => us_per_step));
}

/**
 * Of two in the middle it is the less busy, so that the late one of a pair stands out.
 * @param {RankAccount[]} peers
 */
function usualOf(peers) {
  return peers.toSorted((a, b) => busy(a) - busy(b))[Math.floor((peers.length - 1) / 2)];
}

/**
 * @param {RankAccount[]} ranks
 * @param {string} measure
 */
function valuesOf(ranks, measure) {
  const stages = groupBy(ranks, ({ stage }) => stage);
  const usual = new Map(stages.map(([stage, peers]) => [stage, busy(usualOf(peers))]));
  return ranks.map((rank) =>
    measure === "late"
      ? Math.max(0, busy(rank) - (usual.get(rank.stage) ?? 0))
      : ({ ...partsOf(rank), busy: busy(rank) }[measure] ?? 0),
  );
}

/**
 * @param {RankAccount} rank
 * @returns {Record<string, number>}
 */
function partsOf({ useful_us: useful, waiting_us: waiting, losses }) {
  const lost = losses.map(({ cause, us_per_step }) => [cause, us_per_step]);
  return { useful, waiting, ...Object.fromEntries(lost) };
}

/** @param {{rank: RankAccount, ranks: RankAccount[], causes: string[]}} props */
function Compared({ rank, ranks, causes }) {
  const peers = ranks.filter((other) => other.stage === rank.stage && other !== rank);
  const usual = usualOf(peers);
  const bars = [[`Rank ${rank.rank}`, partsOf(rank)]];
  if (usual) bars.push([`A usual peer (rank ${usual.rank})`, partsOf(usual)]);
  const own = [rank, usual ?? rank].flatMap(({ losses }) => losses.map(({ cause }) => cause));
  const parts = ["useful", ...new Set([...causes, ...own]), "waiting"];
  return html`
    <h2>Rank ${rank.rank}<small>its mean step</small></h2>
    <${Bars} bars=${bars} parts=${parts} table="shape" />
    <div class="legend">
      ${["timeline", "operators", "kernels"].map((view) => html`<a href=${link({ view, rank: String(rank.rank) })}>Its ${view}</a>`)}
    </div>
  `;
}

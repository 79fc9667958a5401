// How the ranks compare: where their time goes, who is late, and what their collectives achieve.

import { SERIES, colour } from "app/categories.js";
import { useJob } from "app/data/questions.js";
import { groupBy, meanOf, records } from "app/data/rows.js";
import { bandwidth, bytes, time } from "app/format.js";
import { useAnswer } from "app/hooks.js";
import { html } from "app/html.js";
import { Bars } from "app/parts/bars.js";
import { Card, Nothing, Term, WithTable, when } from "app/parts/basics.js";
import { Chart } from "app/parts/chart.js";
import { HeatMap } from "app/parts/heat-map.js";
import { Shape } from "app/parts/shape.js";
import { DataTable, TableCard } from "app/parts/table.js";
import { link } from "app/route.js";

/** @import { Context, Row, Table } from "app/data/types.js" */
/** @import { Series } from "app/parts/chart.js" */

const PARTS = [
  "compute_us",
  "overlapped_us",
  "waiting_us",
  "transfer_us",
  "communication_us",
  "other_us",
];
const TABLES = ["overlap", "steps", "lateness", "stragglers"];
const LATEST_NAMED = 3;
/** Lateness below this share of a step is drawn pale, however little there is in the run. */
const FULL_COLOUR_SHARE = 0.2;

/** @param {{context: Context}} props */
export function Ranks({ context }) {
  const { source, catalog, run, version, ranks } = context;
  const tables = useAnswer(
    () => Promise.all(TABLES.map((name) => source.table(run, name))),
    [version, run],
  );
  const job = useJob(context);
  return html`
    ${
      ranks.length > 1 &&
      html`<${Card} title="The job's shape" note="choose a rank to compare it with its peers">
        ${when(job, (value) => html`<${Shape} job=${value} />`)}
      <//>`
    }
    ${when(
      tables,
      ([overlap, steps, lateness, stragglers]) => html`
        ${stragglers.rows.length > 0 && html`<${Card} title="Stragglers"><${DataTable} context=${context} name="stragglers" table=${stragglers} /><//>`}
        <${Card} title="Computing and communicating" note="mean of each rank's steps">
          <${Bars}
            bars=${split(ofWholeSteps(overlap, steps), records(lateness))}
            parts=${PARTS}
            table="split"
          />
        <//>
        <${Card} title="Who is late" note="ranks across, steps down">
          ${
            ranks.length > 1 && lateness.rows.length > 0
              ? heatMap(records(lateness), ranks, meanOf(records(overlap), "duration_us"))
              : html`<p class="faint">
                  Nothing to show. This needs collectives in the traces of two or more ranks.
                </p>`
          }
        <//>
      `,
    )}
    <${TableCard} context=${context} name="account" />
    <${Card}
      title="Bus bandwidth by message size"
      note=${catalog.baseline ? "dashed: the baseline" : undefined}
    >
      <${WithTable} context=${context} name="collectives"
        >${(/** @type {Table} */ table) => bandwidths(records(table), context)}<//
      >
    <//>
    ${catalog.baseline && html`<${TableCard} context=${context} name="baseline" />`}
    <${TableCard} context=${context} name="collectives" />
  `;
}

/**
 * The rows that means are taken over. A step that is cut off counts only if its rank has no other.
 * @param {Table} table
 * @param {Table} steps
 */
function ofWholeSteps(table, steps) {
  const cutOff = records(steps).filter((row) => row.cut_off);
  const keys = new Set(cutOff.map(({ rank, step }) => `${rank} ${step}`));
  return groupBy(records(table), (row) => row.rank).flatMap(([, own]) => {
    const whole = own.filter(({ rank, step }) => !keys.has(`${rank} ${step}`));
    return whole.length > 0 ? whole : own;
  });
}

/**
 * Each rank's mean step in parts that add up to it.
 * @param {Row[]} overlap
 * @param {Row[]} lateness
 */
function split(overlap, lateness) {
  const callsByRank = Map.groupBy(lateness, (row) => row.rank);
  return groupBy(overlap, (row) => row.rank).map(([rank, steps]) => {
    const [duration, compute, overlapped, exposed] = [
      "duration_us",
      "compute_us",
      "overlapped_us",
      "exposed_us",
    ].map((column) => meanOf(steps, column));
    const [waiting, transfer] = ["waiting_us", "transfer_us"].map((column) =>
      meanOf(callsByRank.get(rank) ?? [], column),
    );
    // Waiting can be told from transfer only by comparing ranks.
    const communication =
      callsByRank.size > 1 && waiting + transfer > 0
        ? {
            waiting_us: (exposed * waiting) / (waiting + transfer),
            transfer_us: (exposed * transfer) / (waiting + transfer),
          }
        : { communication_us: exposed };
    const other_us = Math.max(0, duration - compute - exposed);
    return [
      `Rank ${rank}`,
      { compute_us: compute - overlapped, overlapped_us: overlapped, ...communication, other_us },
    ];
  });
}

/**
 * @param {Row[]} rows
 * @param {number[]} ranks
 * @param {number} stepTime
 */
function heatMap(rows, ranks, stepTime) {
  const steps = groupBy(rows, (row) => row.step).toSorted(([a], [b]) => Number(a) - Number(b));
  const values = steps.map(([, own]) => {
    const byRank = new Map(own.map((row) => [row.rank, row.lateness_us]));
    return ranks.map((rank) => byRank.get(rank) ?? null);
  });
  const means = groupBy(rows, (row) => row.rank).map(([rank, own]) => ({
    rank,
    mean: meanOf(own, "lateness_us"),
  }));
  const latest = means.toSorted((a, b) => b.mean - a.mean).slice(0, LATEST_NAMED);
  return html`
    <${HeatMap}
      name="Lateness by rank and step"
      columns=${ranks.map(String)}
      rows=${steps.map(([step]) => `Step ${step}`)}
      values=${values}
      format=${time}
      colour=${colour("waiting")}
      floor=${FULL_COLOUR_SHARE * stepTime}
      describe=${(/** @type {number} */ row, /** @type {number} */ column) => `Rank ${ranks[column]}, step ${steps[row][0]}`}
    />
    <div class="legend">
      <span><${Term} column="lateness_us" />, mean over steps:</span>
      ${latest.map(({ rank, mean }) => html`<a href=${link({ view: "overview", rank: String(rank) })}>rank ${rank}, ${time(mean)}</a>`)}
    </div>
    <p class="faint">
      A rank that waited for a slow one is late to its next call too. The job's shape, above, leaves
      that waiting out.
    </p>
  `;
}

/**
 * @param {Row[]} calls
 * @param {Context} context
 */
function bandwidths(calls, context) {
  const { baseline } = context.catalog;
  const sized = calls.filter((call) => call.bytes > 0 && call.busbw_gbps > 0);
  if (sized.length === 0) {
    const needs = calls.some((call) => call.bytes > 0)
      ? "calls that move data between ranks"
      : "calls with a size, recorded with record_shapes=True";
    return html`<${Nothing} context=${context} needs=${needs} />`;
  }
  const series = groupBy(sized, (call) => call.op).flatMap(([op, own], at) => {
    const shade = SERIES[at % SERIES.length];
    const measured = baseline?.filter((row) => row.op === op) ?? [];
    /** @type {Series[]} */
    const both = [
      { name: op, style: "points", colour: shade, points: medianBySize(own) },
      { name: `${op}, baseline`, style: "dashed", colour: shade, points: medianBySize(measured) },
    ];
    return both.filter(({ points }) => points.length > 0);
  });
  return html`<${Chart}
      series=${series}
      x=${{ name: "Message size", format: bytes, log: 2 }}
      y=${{ name: "Bus bandwidth", format: bandwidth }}
    />
    <p class="faint">Each point is the median of the calls of one size.</p>`;
}

/**
 * @param {Row[]} calls
 * @returns {[number, number][]}
 */
function medianBySize(calls) {
  return groupBy(calls, (call) => call.bytes).map(([size, own]) => [
    size,
    own.map((call) => call.busbw_gbps).toSorted((a, b) => a - b)[Math.floor(own.length / 2)],
  ]);
}

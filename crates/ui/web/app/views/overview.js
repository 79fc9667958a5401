// The account, findings, predictions, the step breakdown and the devices.

import { STEP_PARTS } from "app/categories.js";
import { useHangs, useJob } from "app/data/questions.js";
import { groupBy, meanOf, records } from "app/data/rows.js";
import { counted, percent, time } from "app/format.js";
import { useAnswer } from "app/hooks.js";
import { html } from "app/html.js";
import { Account, evidenceOf } from "app/parts/account.js";
import { Bars } from "app/parts/bars.js";
import { Card, Figures, Unreadable, Warnings, WithTable, when } from "app/parts/basics.js";
import { DataTable } from "app/parts/table.js";
import { WhatIf } from "app/parts/what-if.js";
import { link } from "app/route.js";
import { OF_ROOFLINE } from "app/views/roofline.js";
import { routeTo } from "app/views/tables.js";

/** @import { Job } from "app/data/questions.js" */
/** @import { Context, Row, Summary, Table } from "app/data/types.js" */

const IDLE_PARTS = ["host_wait_us", "synchronization_us", "between_kernels_us", "other_us"];
const DEVICE_FIGURES = [
  "busy_share",
  "compute_share",
  "communication_share",
  "sm_efficiency_share",
  "occupancy_share",
  "tensor_core_share",
];

/** @param {{context: Context}} props */
export function Overview({ context }) {
  const { source, catalog, run, version, rank } = context;
  const summary = useAnswer(() => source.summary(run), [version, run]);
  const job = useJob(context);
  const hung = useHangs(context).value?.findLast(({ report }) => report?.verdict === "hung");
  return html`
    ${
      hung &&
      html`<${Card} title="The dumps beside these traces show a hang" note=${hung.name}>
        <p><a href=${link({ view: "hang", dumps: hung.name })}>${hung.report?.summary}</a></p>
      <//>`
    }
    <${Card} title="The account" note="a mean over all ranks and steps">
      ${when(job, (value) => html`<${Account} job=${value} />`)}
    <//>
    <${Card} title="Findings" note=${summary.value && describe(summary.value)}>
      ${when(summary, ({ findings }) =>
        findings.length > 0
          ? html`<ol class="findings">
              ${findings.map((one) => finding(one, job.value))}
            </ol>`
          : html`<p class="faint">Nothing stands out.</p>`,
      )}
    <//>
    <${Card} title="What if" note="the step after a change">
      ${when(job, (value) => html`<${WhatIf} context=${context} job=${value} />`)}
    <//>
    <${Card}
      title="Where a step's time goes"
      note=${rank === undefined ? "mean of each rank's steps" : `rank ${rank}`}
    >
      <${WithTable} context=${context} name="steps" rank=${rank}
        >${(/** @type {Table} */ table) => steps(table, rank)}<//
      >
    <//>
    <${Card} title="Devices">
      <${WithTable} context=${context} name="devices" rank=${rank}>
        ${(/** @type {Table} */ table) => html`
          ${devices(context, table)}
          <h2>Why they idled<small>over all steps</small></h2>
          <${WithTable} context=${context} name="idle" rank=${rank}>${idle}<//>
        `}
      <//>
    <//>
    <${Warnings} warnings=${summary.value?.warnings ?? []} />
    <${Unreadable} catalog=${catalog} />
  `;
}

/** @param {Summary} summary */
function describe({ ranks, world_size }) {
  const size =
    world_size && world_size > ranks.length
      ? `${ranks.length} of ${world_size} ranks`
      : counted(ranks.length, "rank");
  const setup = new Set(
    ranks.flatMap((rank) => [
      ...rank.parallelism.map((kind) => kind.toUpperCase()),
      ...rank.libraries,
    ]),
  );
  return [size, ...setup].join(" · ");
}

/**
 * Where a finding's evidence is. A loss that certain ranks cause is best seen beside their peers.
 * @param {Row} finding
 * @param {Job | undefined} job
 */
function routeOf({ cause, ranks, table }, job) {
  const loss = job?.account.losses.find((one) => one.cause === cause);
  const isShared = ranks.length === 0 || cause === "uneven_stages";
  if (job && loss && table === "account" && isShared) return evidenceOf(job, loss)[0][1];
  const route = OF_ROOFLINE.includes(table) ? { view: "roofline" } : routeTo(table);
  const cell = route.view === "ranks" && ranks.length > 0 ? String(ranks[0]) : undefined;
  return { ...route, cell, rank: ranks.length === 1 ? String(ranks[0]) : undefined };
}

/**
 * @param {Row} found
 * @param {Job | undefined} job
 */
function finding(found, job) {
  const { evidence, advice, stake_us_per_step: stake, step_share: share } = found;
  return html`<li>
    <div class="stake" data-tip=${stake === null ? undefined : "The time at stake in each step."}>
      ${stake !== null && html`<b>${time(stake)}</b>`}
      ${share !== null && html`<span class="faint">${percent(share)} of a step</span>`}
    </div>
    <div>
      <a href=${link(routeOf(found, job))}>${evidence}</a>
      <p class="faint">${advice}</p>
    </div>
  </li>`;
}

/**
 * @param {Table} table
 * @param {number | undefined} rank
 */
function steps(table, rank) {
  const rows = records(table);
  const whole = rows.filter((row) => !row.cut_off);
  const shown = whole.length > 0 ? whole : rows;
  const declarations = { ...table.declarations, step_us: table.declarations.duration_us };
  const bars =
    rank === undefined
      ? groupBy(shown, (row) => row.rank).map(([one, own]) => [`Rank ${one}`, meanParts(own)])
      : rows.map((row) => [`Step ${row.step}`, row]);
  /** @type {Row} */
  const figures = { step_us: meanOf(shown, "duration_us"), ...meanParts(shown) };
  const largest = STEP_PARTS.filter((part) => figures[part] >= 0.01 * figures.step_us).toSorted(
    (a, b) => figures[b] - figures[a],
  );
  return html`
    <${Figures} row=${figures} columns=${["step_us", ...largest]} declarations=${declarations} />
    <${Bars} bars=${bars} parts=${STEP_PARTS} />
  `;
}

/** @param {Row[]} rows */
function meanParts(rows) {
  return Object.fromEntries(STEP_PARTS.map((part) => [part, meanOf(rows, part)]));
}

/**
 * @param {Context} context
 * @param {Table} table
 */
function devices(context, table) {
  const [first, second] = records(table);
  if (second) return html`<${DataTable} context=${context} name="devices" table=${table} />`;
  return html`
    <p class="faint">Device ${first.device}: ${first.name}</p>
    <${Figures} row=${first} columns=${DEVICE_FIGURES} declarations=${table.declarations} />
  `;
}

/** @param {Table} table */
function idle(table) {
  const rows = records(table).filter((row) => row.total_us !== null);
  if (rows.length === 0) {
    return html`<p class="faint">The trace is cut short, so it does not show why they idled.</p>`;
  }
  const bars = rows.map((row) => [`Rank ${row.rank}, device ${row.device}`, row]);
  return html`<${Bars} bars=${bars} parts=${IDLE_PARTS} table="idle" />`;
}

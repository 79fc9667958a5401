// One step of one pipeline: each stage's passes, and the bubbles between them.

import { colour } from "app/categories.js";
import { useJob } from "app/data/questions.js";
import { greatest, smallest, sum } from "app/data/rows.js";
import { instant, percent, rankList, stageName, time } from "app/format.js";
import { label } from "app/glossary.js";
import { useAnswer } from "app/hooks.js";
import { html } from "app/html.js";
import { around } from "app/leads.js";
import { Bars } from "app/parts/bars.js";
import { Card, Choice, Figures, Legend, Replaced, when } from "app/parts/basics.js";
import { Plot, usePlotZoom } from "app/parts/plot.js";
import { amend, link } from "app/route.js";

/** @import { Chain, Job, StageStep } from "app/data/questions.js" */
/** @import { Context } from "app/data/types.js" */
/** @import { Scales } from "app/parts/plot.js" */

/** @typedef {{phase: string, start: number, end: number, number: number, isMicrobatch: boolean}} Pass `number` counts the passes of its phase. */
/** @typedef {{stage: number, rank: number, start: number, end: number, passes: Pass[]}} Stage */

const PHASES = ["forward", "backward", "optimizer"];
const DECLARATIONS = /** @type {const} */ ({
  stages: {},
  microbatches: {},
  chunks: {},
  bubble_share: { unit: "share" },
});

/** @param {{context: Context}} props */
export function Pipeline({ context }) {
  return html`<${Card} title="The pipeline">
    ${when(useJob(context), (job) =>
      job.pipeline
        ? html`<${OfJob} context=${context} job=${job} />`
        : html`<p class="faint">The traces of this run show no pipeline.</p>`,
    )}
  <//>`;
}

/** @param {{context: Context, job: Job}} props */
function OfJob({ context: { source, run, version, route, ranks, rank }, job }) {
  const chains = job.copies.flatMap((copy, at) => copy.map((chain) => ({ chain, copy: at })));
  /** @param {Chain} chain */
  const ranksOf = (chain) => chain.flatMap((index) => (index === null ? [] : ranks[index]));
  const wanted = Number(route.through ?? rank ?? job.account.losses.at(0)?.ranks.at(0));
  const { chain } = chains.find((one) => ranksOf(one.chain).includes(wanted)) ?? chains[0];
  /** @type {import("app/hooks.js").Answer<StageStep[][]>} */
  const steps = useAnswer(
    () =>
      Promise.all(
        chain.map((index) => (index === null ? [] : source.ask("passes", { run, index }))),
      ),
    [version, run, chain],
  );
  const names = [...new Set(steps.value?.flat().map(({ name }) => name))];
  // The first step may hold a late start, and the last may be cut off.
  const step = names.find((name) => name === route.step) ?? names[Math.floor(names.length / 2)];
  /** @param {StageStep[][]} byStage */
  const stagesOf = (byStage) =>
    byStage.flatMap((own, stage) => {
      const found = own.find(({ name }) => name === step);
      if (!found) return [];
      const [start, end] = found.span;
      return { stage, rank: ranks[chain[stage] ?? 0], start, end, passes: numbered(found, job) };
    });
  const through = String(ranksOf(chain).includes(wanted) ? wanted : ranksOf(chain)[0]);
  return html`
    <${Replaced}
      what="rank"
      asked=${route.through}
      shown=${through}
      instead="the pipeline of rank ${through}"
    />
    ${step && html`<${Replaced} what="step" asked=${route.step} shown=${step} instead="step ${step}" />`}
    <${Figures}
      row=${job.pipeline}
      columns=${Object.keys(DECLARATIONS)}
      declarations=${DECLARATIONS}
    />
    <div class="controls">
      <${Choice}
        name="Pipeline"
        value=${String(ranksOf(chain)[0])}
        options=${chains.map((one) => [String(ranksOf(one.chain)[0]), `copy ${one.copy}: ${rankList(ranksOf(one.chain))}`])}
        onChange=${(/** @type {string} */ first) => amend({ through: first })}
      />
      <${Choice}
        name="Step"
        value=${step}
        options=${names.map((name) => [name, name])}
        onChange=${(/** @type {string} */ name) => amend({ step: name, zoom: undefined })}
      />
    </div>
    ${when(steps, (byStage) => html`<${Diagram} stages=${stagesOf(byStage)} count=${job.pipeline?.stages ?? 0} />`)}
  `;
}

/**
 * Every schedule runs one part of the model on the microbatches in order. With several parts on a rank, or
 * with passes that are split or joined, the order does not tell.
 * @param {StageStep} step
 * @param {Job} job
 * @returns {Pass[]}
 */
function numbered({ passes }, { pipeline }) {
  return PHASES.flatMap((phase) => {
    const own = passes.filter(([of]) => of === phase);
    const isMicrobatch =
      phase !== "optimizer" && pipeline?.chunks === 1 && own.length === pipeline.microbatches;
    return own.map(([, [start, end]], at) => ({
      phase,
      start,
      end,
      number: at + 1,
      isMicrobatch,
    }));
  });
}

/** @param {{stages: Stage[], count: number}} props */
function Diagram({ stages, count }) {
  const { zoom, onZoom, control } = usePlotZoom();
  const passes = stages.flatMap((stage) => stage.passes);
  if (passes.length === 0) return html`<p class="faint">These ranks' traces show no pass.</p>`;
  const origin = smallest(stages.map(({ start }) => start));
  const { from, to } = zoom ?? { from: 0, to: greatest(stages.map(({ end }) => end)) - origin };
  const rows = Math.max(count, greatest(stages.map(({ stage }) => stage + 1)));
  const rowHeight = rows > 8 ? 24 : 38;

  /** @type {(scales: Scales, stage: Stage) => unknown} */
  const drawn = ({ x, y }, { stage, rank, start, end, passes: own }) => {
    const box = { y: y(stage - 0.5) + 3, height: rowHeight - 6 };
    /** @type {(first: number, last: number) => {x: number, width: number}} */
    const extent = (first, last) => ({
      x: x(first - origin),
      width: Math.max(1, x(last - origin) - x(first - origin) - 1),
    });
    const shown = own.filter((pass) => pass.end - origin > from && pass.start - origin < to);
    return html`<g aria-label=${stageName(stage, count)} role="group">
      <rect class="bubble" ...${box} ...${extent(start, end)} />
      ${shown.map((pass) => {
        const { x: left, width } = extent(pass.start, pass.end);
        const name =
          pass.phase === "optimizer"
            ? "Optimizer"
            : `${label(pass.phase)}, ${pass.isMicrobatch ? "microbatch" : "pass"} ${pass.number}`;
        const tip = `${name}\n${stageName(stage, count)}, rank ${rank}: ${time(pass.end - pass.start)}`;
        const route = {
          view: "timeline",
          rank: String(rank),
          ...around(pass.start, pass.end - pass.start),
        };
        return html`<a href=${link(route)} aria-label=${tip} data-tip=${tip}>
          <rect ...${box} x=${left} width=${width} rx="2" fill=${colour(pass.phase)} />
          ${pass.phase !== "optimizer" && width > 2 + 7 * String(pass.number).length && html`<text class="on-colour" x=${left + width / 2} y=${y(stage) + 4}>${pass.number}</text>`}
        </a>`;
      })}
    </g>`;
  };
  const isOnlyCounted = passes.some((pass) => pass.phase !== "optimizer" && !pass.isMicrobatch);
  const bars = stages.map((stage) => {
    const parts = partsOf(stage);
    const idle = percent(parts.between_passes / (stage.end - stage.start));
    return [`${stageName(stage.stage, count)}, rank ${stage.rank}: ${idle} between passes`, parts];
  });
  return html`
    <div class="controls">
      <${Legend} columns=${[...PHASES, "between_passes"]} table="pipeline" />
      <span class="end">${control}</span>
    </div>
    <${Plot}
      name="Passes by stage"
      height=${rows * rowHeight}
      x=${{ name: "Time in the step", from, to, format: instant }}
      y=${{
        name: "",
        from: rows - 0.5,
        to: -0.5,
        ticks: Array.from({ length: rows }, (_, stage) => stage),
        format: (/** @type {number} */ stage) => stageName(stage, count),
      }}
      onZoom=${onZoom}
      >${(/** @type {Scales} */ scales) => stages.map((stage) => drawn(scales, stage))}<//
    >
    <p class="faint">
      Click a pass to see it in the timeline.
      ${isOnlyCounted ? " The numbers count each stage's passes, since the trace does not tell each one's microbatch." : " The numbers are those of the microbatches."}
      ${stages.length < rows && " A stage that is empty has no trace of this step."}
    </p>
    <h2>Each stage's step</h2>
    <${Bars}
      bars=${bars}
      parts=${[...PHASES, "between_passes"]}
      table="pipeline"
      hasLegend=${false}
    />
  `;
}

/**
 * The stage's step by phase. Where passes overlap, the time goes to the earlier.
 * @param {Stage} stage
 */
function partsOf({ start, end, passes }) {
  const parts = Object.fromEntries(PHASES.map((phase) => [phase, 0]));
  let reached = start;
  for (const pass of passes.toSorted((a, b) => a.start - b.start)) {
    parts[pass.phase] += Math.max(0, Math.min(end, pass.end) - Math.max(reached, pass.start));
    reached = Math.max(reached, pass.end);
  }
  return { ...parts, between_passes: Math.max(0, end - start - sum(Object.values(parts))) };
}

// Changes to choose from, and the step that they are predicted to give; see crates/ui/src/what_if.rs.

import { percent, time } from "app/format.js";
import { definition, label } from "app/glossary.js";
import { useAnswer } from "app/hooks.js";
import { html } from "app/html.js";
import { Bars } from "app/parts/bars.js";
import { Choice, Figures, when } from "app/parts/basics.js";
import { useParameter } from "app/route.js";

/** @import { Job, Prediction } from "app/data/questions.js" */
/** @import { Catalog, Context } from "app/data/types.js" */

const PHASES = ["forward", "backward", "optimizer", "data_loading"];
const FACTORS = ["1", "1.25", "1.5", "2", "4", "inf", "0.5"];
/** @type {Record<string, string>} */
const FACTOR_NAMES = { 1: "as it is", inf: "takes no time", 0.5: "half as fast" };
const DECLARATIONS = /** @type {const} */ ({
  measured_step_us: { unit: "us" },
  predicted_step_us: { unit: "us" },
});
/** A smaller change would show as 0.0%. */
const SMALLEST_SHARE = 0.0005;

/** @param {{context: Context, job: Job}} props */
export function WhatIf({ context: { source, catalog, run, version }, job }) {
  const [text, setText] = useParameter("if");
  const chosen = text.split(",").filter(Boolean).toSorted();
  const changes = chosen.join();
  /** @type {import("app/hooks.js").Answer<Prediction>} */
  const prediction = useAnswer(
    () => (changes ? source.ask("predict", { run, changes }) : undefined),
    [version, run, changes],
  );
  /** @type {(old: string | undefined, added: string | undefined) => void} */
  const replace = (old, added) =>
    setText([...chosen.filter((change) => change !== old), ...(added ? [added] : [])].join());

  /** @type {(change: string, name: string, tip?: string) => unknown} */
  const box = (change, name, tip) => {
    const isOn = chosen.includes(change);
    return html`<label data-tip=${tip}>
      <input
        type="checkbox"
        checked=${isOn}
        onChange=${() => replace(change, isOn ? undefined : change)}
      />
      ${name}
    </label>`;
  };
  /** @param {string} name */
  const speed = (name) => {
    const change = chosen.find((one) => one.startsWith(`${name}:`));
    const value = change?.slice(name.length + 1) ?? "1";
    return html`<${Choice}
      name=${label(name)}
      value=${value}
      options=${[...new Set([...FACTORS, value])].map((one) => [one, FACTOR_NAMES[one] ?? `${one}× as fast`])}
      onChange=${(/** @type {string} */ factor) => replace(change, factor === "1" ? undefined : `${name}:${factor}`)}
    />`;
  };
  const fixed = chosen
    .filter((one) => one.startsWith("fix:"))
    .map((one) => one.slice("fix:".length));
  const hasRanks = job.account.ranks.length > 1;
  return html`
    <div class="choices">
      <span class="faint">Fix</span>
      <div class="controls">
        ${[...new Set([...job.fixes, ...fixed])].map((cause) => box(`fix:${cause}`, label(cause), definition(cause)))}
        ${hasRanks && box("without-stragglers", "Stragglers", "Stragglers work at their peers' pace, and heavy stages at a usual stage's.")}
        ${hasRanks && box("balanced", "All uneven work", "The same total work is spread evenly over ranks, stages and microbatches.")}
        ${catalog.baseline && box("baseline", "Transfers as in the baseline")}
      </div>
      <span class="faint">Speed up</span>
      <div class="controls">${["network", ...PHASES].map(speed)}</div>
    </div>
    ${
      changes
        ? html`${when(prediction, (value) => html`<${Predicted} prediction=${value} />`)}
            <p class="code faint">${command(catalog, run, chosen)}</p>`
        : html`<p class="faint">
            Choose one or more changes to see the step that they would give.
          </p>`
    }
  `;
}

/**
 * The command that gives the same prediction.
 * @param {Catalog} catalog
 * @param {string} run
 * @param {string[]} changes
 */
function command({ steps, communication }, run, changes) {
  const ranges = steps.map(([first, last]) => (first === last ? first : `${first}-${last}`));
  return [
    "rankwise predict PATH",
    option("--run", run),
    ...(ranges.length > 0 ? [option("--step", ranges.join())] : []),
    ...communication.map((pattern) => option("--communication", pattern)),
    ...changes.map(flag),
  ].join(" ");
}

/**
 * A flag with its value, which a shell will take as text and the command will not take for a flag.
 * @param {string} name
 * @param {string} value
 */
function option(name, value) {
  if (/^\w[\w./,=-]*$/u.test(value)) return `${name} ${value}`;
  return `${name}='${value.replaceAll("'", String.raw`'\''`)}'`;
}

/** @param {string} change */
function flag(change) {
  const [name, value] = change.split(":");
  if (name === "baseline") return "--baseline BENCH.json";
  if (name === "fix") return option("--fix", value ?? "");
  if (name === "network") return option("--network-speedup", value ?? "");
  return value === undefined ? `--${name}` : option("--speedup", `${name}=${value}`);
}

/** @param {{prediction: Prediction}} props */
function Predicted({ prediction }) {
  const { measured_step_us: before, predicted_step_us: after, warnings } = prediction;
  const share = Math.abs(after - before) / before;
  const change = `${time(Math.abs(after - before))} (${percent(share)}) ${after < before ? "less" : "more"}`;
  const row = { ...prediction, outcome: share >= SMALLEST_SHARE ? change : "no change" };
  return html`
    <${Figures}
      row=${row}
      columns=${[...Object.keys(DECLARATIONS), "outcome"]}
      declarations=${{ ...DECLARATIONS, outcome: {} }}
    />
    <${Bars}
      bars=${[
        ["Measured", { step: before }],
        ["Predicted", { predicted: after }],
      ]}
      parts=${["step", "predicted"]}
      hasLegend=${false}
    />
    ${warnings.map(({ message }) => html`<p class="faint">${message}</p>`)}
  `;
}

// Each operator's rate against its FLOPs per byte, under what the device could do.

import { SERIES } from "app/categories.js";
import { useJob } from "app/data/questions.js";
import { greatest, groupBy, records, smallest, sum } from "app/data/rows.js";
import { bandwidth, number, percent, time, words } from "app/format.js";
import { html } from "app/html.js";
import { Card, Figures, WithTable, when } from "app/parts/basics.js";
import { Plot } from "app/parts/plot.js";
import { TableCard } from "app/parts/table.js";
import { link, useParameter } from "app/route.js";

/** @import { Peaks } from "app/data/questions.js" */
/** @import { Context, Row, Table } from "app/data/types.js" */
/** @import { Scales } from "app/parts/plot.js" */

/** The tables that this view shows. */
export const OF_ROOFLINE = ["roofline", "utilization", "classes"];

const MOST_POINTS = 500;
const MATRIX_WORK = ["matmul", "convolution", "attention"];
const FIGURES = ["calls", "device_us", "tflops", "gbps", "bound", "peak_share", "precision"];

/** @param {{context: Context}} props */
export function Roofline({ context }) {
  const { rank, ranks } = context;
  const job = useJob(context);
  return html`
    <${Card} title="The roofline" note="rank ${rank}">
      <${WithTable} context=${context} name="roofline" rank=${rank}>
        ${(/** @type {Table} */ table) => when(job, ({ peaks }) => html`<${Picture} table=${table} peaks=${peaks[ranks.indexOf(rank ?? 0)]} />`)}
      <//>
    <//>
    ${OF_ROOFLINE.map((name) => html`<${TableCard} context=${context} name=${name} rank=${rank} />`)}
  `;
}

/** @param {Row} row */
function idOf({ name, input_dims, precision }) {
  return [name, input_dims, precision].filter(Boolean).join(" ");
}

/** @param {{table: Table, peaks: Peaks}} props */
function Picture({ table, peaks }) {
  const [selected] = useParameter("point");
  const rows = records(table).filter((row) => row.class !== "communication");
  const points = rows
    .filter((row) => row.flops > 0 && row.bytes > 0 && row.tflops > 0)
    .toSorted((a, b) => b.device_us - a.device_us)
    .slice(0, MOST_POINTS);
  if (points.length === 0) {
    return html`<p class="faint">
      No operator can be placed. That needs its kernels, and its shapes for its FLOPs and bytes.
    </p>`;
  }
  const roofs = roofsOf(points, peaks);
  const { gbps } = peaks;
  /** @param {number} tflops Where a roof meets the slope of the memory's bandwidth. */
  const ridge = (tflops) => (gbps ? (1000 * tflops) / gbps : undefined);
  const ridges = roofs.flatMap(([tflops]) => ridge(tflops) ?? []);
  const x = {
    name: "FLOPs per byte",
    ...logarithmic([...points.map((row) => row.flops / row.bytes), ...ridges]),
  };
  const y = {
    name: "TFLOP/s",
    ...logarithmic([...points.map((row) => row.tflops), ...roofs.map(([tflops]) => tflops)]),
  };
  const classes = [...new Set(points.map((row) => row.class))];
  /** @param {string} name */
  const shade = (name) => SERIES[classes.indexOf(name) % SERIES.length];
  const chosen = points.find((row) => idOf(row) === selected);

  /** @param {Scales} scale */
  const drawn = (scale) => {
    const top = ridges.length > 0 ? greatest(ridges) : x.to;
    /** @param {number} intensity */
    const onSlope = (intensity) =>
      `${scale.x(intensity)},${scale.y((intensity * (gbps ?? 0)) / 1000)}`;
    return html`
      ${gbps && html`<polyline class="roof" points="${onSlope(x.from)} ${onSlope(top)}" />`}
      ${roofs.map(
        ([tflops, types], at) => html`
          <line
            class="roof"
            x1=${scale.x(ridge(tflops) ?? x.from)}
            x2=${scale.width}
            y1=${scale.y(tflops)}
            y2=${scale.y(tflops)}
          />
          <text
            class="label"
            text-anchor="end"
            x=${scale.width - 4}
            y=${scale.y(tflops) + (at === 0 ? -5 : 13)}
          >
            ${types.join(", ")}: ${number(tflops)} TFLOP/s
          </text>
        `,
      )}
      ${points.map((row) => {
        const tip = `${idOf(row)}\n${number(row.tflops)} TFLOP/s at ${number(row.flops / row.bytes)} FLOPs per byte, for ${time(row.device_us)}`;
        return html`<a href=${link({ point: idOf(row) })} aria-label=${tip} data-tip=${tip}>
          <circle
            class=${row === chosen ? "point chosen" : "point"}
            cx=${scale.x(row.flops / row.bytes)}
            cy=${scale.y(row.tflops)}
            r=${3 + 13 * Math.sqrt(row.device_us / points[0].device_us)}
            fill=${shade(row.class)}
          />
        </a>`;
      })}
    `;
  };
  const [placed, all] = [points, rows].map((some) => sum(some.map((row) => row.device_us ?? 0)));
  return html`
    <div class="legend">
      ${classes.map((name) => html`<span><i class="swatch" style=${{ background: shade(name) }}></i>${words(name)}</span>`)}
    </div>
    <${Plot} name="Rate against FLOPs per byte" height=${360} x=${x} y=${y}>${drawn}<//>
    <p class="faint">
      A circle is one operator on one shape, and is larger the longer it ran. The circles hold${" "}
      ${percent(placed / all)} of the device's time outside communication; the table has the rest.
      ${
        gbps && roofs.length > 0
          ? ` The roof is that of ${peaks.model ?? "the given peaks"}, and its slope is the memory's ${bandwidth(gbps)}.`
          : " Not all of this device's peaks are known. Give them with --peak-tflops and --peak-gbps."
      }
    </p>
    ${
      chosen &&
      html`<h2 class="code">${chosen.name} ${chosen.input_dims}</h2>
        <${Figures}
          row=${chosen}
          columns=${FIGURES.filter((column) => chosen[column] !== null)}
          declarations=${table.declarations}
          table="roofline"
        />
        <p>
          <a href=${link({ view: "timeline", search: chosen.name })}>Find it in the timeline</a>
        </p>`
    }
  `;
}

/**
 * The peak rates that the points are held against, the highest first, each with its types. Other work than
 * on matrices runs on the ordinary cores.
 * @param {Row[]} points
 * @param {Peaks} peaks
 */
function roofsOf(points, { tflops }) {
  const types = new Set(
    points.map((row) => (MATRIX_WORK.includes(row.class) ? row.precision : "fp32")),
  );
  const known = [...types].filter((type) => tflops[type]);
  return groupBy(known, (type) => tflops[type]).toSorted(([a], [b]) => b - a);
}

/** @param {number[]} values */
function logarithmic(values) {
  const from = smallest(values) / 2.5;
  return { from, to: 2.5 * greatest(values), log: true, format: number };
}

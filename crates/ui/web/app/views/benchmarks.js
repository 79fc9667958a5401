// Results of `rankwise bench`, several files over one another.

import { SERIES, colour } from "app/categories.js";
import { groupBy } from "app/data/rows.js";
import { bandwidth, bytes, counted, time } from "app/format.js";
import { html } from "app/html.js";
import { Card, Choice, Notes, Replaced, Unreadable } from "app/parts/basics.js";
import { Chart } from "app/parts/chart.js";
import { HeatMap } from "app/parts/heat-map.js";
import { DataTable } from "app/parts/table.js";
import { go } from "app/route.js";

/** @import { Catalog, Context, Declarations, Row, Table } from "app/data/types.js" */

/**
 * The columns to show, where some row has them. The CSV has all of `rankwise bench --format csv`.
 * @type {Declarations}
 */
const COLUMNS = {
  file: {},
  collective: {},
  phase: {},
  pair_collective: {},
  op: {},
  dtype: {},
  quantised_bits: {},
  ranks: {},
  groups: {},
  root: { is_key: true },
  bytes: { unit: "bytes", is_key: true },
  calls: {},
  recorded_us: { unit: "us" },
  replayed_us: { unit: "us" },
  p50_us: { unit: "us" },
  p95_us: { unit: "us" },
  iterations_p99_us: { unit: "us" },
  iterations_worst_us: { unit: "us" },
  algbw_gbps: { unit: "gbps" },
  busbw_gbps: { unit: "gbps" },
  pt2pt_ping_pong_p50_us: { unit: "us" },
  pt2pt_one_way_gbps: { unit: "gbps" },
  pt2pt_two_way_gbps: { unit: "gbps" },
  compute_kernel: {},
  compute_alone_us: { unit: "us" },
  compute_transfer_us: { unit: "us" },
  compute_together_us: { unit: "us" },
  compute_hidden_share: { unit: "share" },
  wrong: {},
};
const SIZE_AXIS = { name: "Message size", format: bytes, log: 2 };

/** @param {{context: Context}} props */
export function Benchmarks({ context: { catalog, route } }) {
  const files = withShortNames(catalog.benchmarks);
  if (files.length === 0) {
    return html`<${Card} title="Benchmarks">
        <p class="faint">
          Nothing to show. Save results with${" "}
          <span class="code">${"rankwise bench --json > results.json"}</span>, and give the file
          to${" "} <span class="code">rankwise view</span>.
        </p>
      <//>
      <${Unreadable} catalog=${catalog} />`;
  }
  /** @type {Row[]} */
  const rows = files.flatMap(({ name, results }) =>
    results.rows.map((row) => ({ file: name, ...flattened(row) })),
  );
  const collectives = [...new Set(rows.map((row) => row.collective))];
  const chosen = collectives.find((name) => name === route.collective) ?? collectives[0];
  const problems = files.flatMap(({ name, results }) =>
    [results.error ?? [], results.regressions ?? [], results.matrix?.findings ?? []]
      .flat()
      .map((problem) => `${name}: ${problem}`),
  );
  const own = rows.filter((row) => row.collective === chosen);
  return html`
    <${Notes} title="Problems" notes=${problems} />
    ${
      rows.length > 0 &&
      html`
        <${Replaced} what="collective" asked=${route.collective} shown=${chosen} />
        <div class="controls">
          <${Choice}
            name="Collective"
            value=${chosen}
            options=${collectives.map((name) => [name, name])}
            onChange=${(/** @type {string} */ collective) => go({ view: "benchmarks", collective })}
          />
          ${files.map(({ name, results }) => html`<span class="faint">${[name, [results.backend, results.hosts[0]?.cpu].filter(Boolean).join(", ")].filter(Boolean).join(": ")}</span>`)}
        </div>
        ${own.some((row) => row.bytes > 0) ? curves(sweeps(own, files.length > 1)) : latencies(sweeps(own, files.length > 1))}
      `
    }
    ${files.map(matrix)}
    ${groupBy(rows, isPointToPoint).map(([, alike]) => listed(alike, files.length > 1))}
    <${Unreadable} catalog=${catalog} />
  `;
}

/**
 * Names a nested field `outer_inner`, and leaves out lists, as the command's CSV does.
 * @param {Row} row
 * @returns {Row}
 */
function flattened(row) {
  const fields = Object.entries(row).flatMap(([name, value]) => {
    if (Array.isArray(value)) return [];
    if (!(value instanceof Object)) return [[name, value]];
    return Object.entries(value)
      .map(([inner, cell]) => [`${name}_${inner}`, cell])
      .filter(([, cell]) => !Array.isArray(cell));
  });
  return Object.fromEntries(fields);
}

/** @param {Row} row */
function isPointToPoint(row) {
  return "pt2pt_one_way_gbps" in row;
}

/**
 * @param {Row[]} rows
 * @param {boolean} nameFiles
 */
function listed(rows, nameFiles) {
  const columns = [...new Set([...Object.keys(COLUMNS), ...rows.flatMap(Object.keys)])].filter(
    (column) => rows.some((row) => column in row),
  );
  const isPing = isPointToPoint(rows[0]);
  // A ping's size over its time is not what the link can carry.
  const misleading = isPing ? ["algbw_gbps", "busbw_gbps"] : [];
  const hidden = columns.filter(
    (column) =>
      !(column in COLUMNS) ||
      misleading.includes(column) ||
      (column === "file" && !nameFiles) ||
      rows.every((row) => row[column] === null),
  );
  /** @type {Table} */
  const table = {
    columns,
    declarations: Object.fromEntries(columns.map((column) => [column, COLUMNS[column] ?? {}])),
    groupable: false,
    rows: rows.map((row) => columns.map((column) => row[column] ?? null)),
  };
  return html`<${Card} title=${isPing ? "Point to point" : "Every row"}
    ><${DataTable}
      name="benchmarks"
      id=${isPing ? "pt2pt" : "benchmarks"}
      table=${table}
      hidden=${hidden}
  /><//>`;
}

/**
 * Drops the folders, where the files' own names tell them apart.
 * @param {Catalog["benchmarks"]} files
 */
function withShortNames(files) {
  const short = files.map(({ name }) => name.split(/[/\\]/).at(-1) ?? name);
  const areDistinct = new Set(short).size === files.length;
  return files.map((file, at) => ({
    ...file,
    name: `${areDistinct ? short[at] : file.name}${file.is_baseline ? " (baseline)" : ""}`,
  }));
}

/** @typedef {[name: string, rows: Row[]]} Sweep */

/**
 * The rows that differ only in size. A size that was measured again starts another sweep.
 * @param {Row[]} rows
 * @param {boolean} nameFiles
 * @returns {Sweep[]}
 */
function sweeps(rows, nameFiles) {
  const repeats = new Map();
  return groupBy(rows, (row) => {
    const name = [
      nameFiles && row.file,
      row.phase,
      row.compute_kernel,
      row.op,
      row.dtype,
      row.quantised_bits && `${row.quantised_bits} bits`,
      row.pair_collective && `with ${row.pair_collective}`,
      "root" in row && `root ${row.root}`,
      row.groups ? `${row.groups} groups of ${row.ranks}` : counted(row.ranks, "rank"),
    ]
      .filter(Boolean)
      .join(", ");
    const point = `${row.bytes} ${name}`;
    repeats.set(point, (repeats.get(point) ?? 0) + 1);
    return repeats.get(point) > 1 ? `${name} (${repeats.get(point)})` : name;
  });
}

/**
 * A barrier has no size, so it has a time and no curve.
 * @param {Sweep[]} all
 */
function latencies(all) {
  return html`<${Card} title="Latency" note="median over ranks">
    <dl class="figures">
      ${all.map(
        ([name, [row]]) =>
          html`<div>
            <dt>${name}</dt>
            <dd>${time(row.p50_us)}</dd>
          </div>`,
      )}
    </dl>
  <//>`;
}

/** @param {Sweep[]} all */
function curves(all) {
  /** @param {(first: Row) => [column: string, suffix: string][]} columnsOf */
  const series = (columnsOf) =>
    all.flatMap(([name, own], at) =>
      columnsOf(own[0]).map(([column, suffix], nth) => ({
        name: name + suffix,
        style: nth > 0 ? "dashed" : "line",
        colour: SERIES[at % SERIES.length],
        points: own.map((row) => [row.bytes, row[column]]),
      })),
    );
  const isBus = all.every(([, [first]]) => bandwidthColumns(first)[0][0] === "busbw_gbps");
  const title = isBus ? "Bus bandwidth" : "Bandwidth";
  return html`<div class="columns">
    <${Card} title="Latency" note="median over ranks">
      <${Chart}
        series=${series(latencyColumns)}
        x=${SIZE_AXIS}
        y=${{ name: "Latency", format: time, log: 10 }}
      />
    <//>
    <${Card} title=${title}>
      <${Chart}
        series=${series(bandwidthColumns)}
        x=${SIZE_AXIS}
        y=${{ name: title, format: bandwidth }}
      />
    <//>
  </div>`;
}

/**
 * @param {Row} row
 * @returns {[column: string, suffix: string][]}
 */
function latencyColumns(row) {
  return isPointToPoint(row)
    ? [
        ["p50_us", ", ping"],
        ["pt2pt_ping_pong_p50_us", ", ping-pong"],
      ]
    : [["p50_us", ""]];
}

/**
 * The bandwidths that the command sums a sweep up by. A lone rank has no bus.
 * @param {Row} row
 * @returns {[column: string, suffix: string][]}
 */
function bandwidthColumns(row) {
  if (isPointToPoint(row)) {
    return [
      ["pt2pt_one_way_gbps", ", one-way"],
      ["pt2pt_two_way_gbps", ", two-way"],
    ];
  }
  return row.ranks === 1 ? [["algbw_gbps", ", algorithm"]] : [["busbw_gbps", ""]];
}

/** @param {Catalog["benchmarks"][number]} file */
function matrix({ name, results: { matrix: links } }) {
  if (!links) return null;
  const ranks = links.latency_us.map((_, rank) => String(rank));
  /** @type {(title: string, values: (number | null)[][], format: (value: number) => string, category: string) => unknown} */
  const grid = (title, values, format, category) =>
    html`<${Card} title=${title} note="${name}; from a row's rank to a column's">
      <${HeatMap}
        name=${title}
        columns=${ranks}
        rows=${ranks}
        values=${values}
        format=${format}
        colour=${colour(category)}
        describe=${(/** @type {number} */ from, /** @type {number} */ to) => `From rank ${from} to rank ${to}`}
      />
    <//>`;
  return html`<div class="columns">
    ${grid("Link latency", links.latency_us, time, "waiting")}
    ${grid("Link bandwidth", links.bandwidth_gbps, bandwidth, "transfer")}
  </div>`;
}

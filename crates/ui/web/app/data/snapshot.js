// Answers from the data inside a saved page; see crates/ui/src/saved.rs.

import { sums } from "app/data/saved-sums.js";
import { details, search, stretch } from "app/data/saved-timeline.js";
import { greatest } from "app/data/rows.js";

/** @import { Block, Catalog, CriticalPath, MemoryCurve, Place, Row, Source, Summary, Table, Warning } from "app/data/types.js" */

/**
 * @typedef {object} SavedRank Each name is a place in the run's list.
 * @property {{names: number[], lanes: Block[][]}[]} tracks
 * @property {number} merged_us
 * @property {[name: number, events: number][]} counts
 * @property {[name: number, Place][]} longest
 * @property {number[][]} chains
 * @property {[owner: number, relation: string, other: number][]} relations
 * @property {MemoryCurve[]} memory_curves
 */

/**
 * @typedef {object} SavedRun
 * @property {Summary} summary
 * @property {Record<string, Table>} tables
 * @property {string[]} names
 * @property {SavedRank[]} ranks
 * @property {[call: Row, parts: [index: number, key: number, isMain: boolean][]][]} collectives
 * @property {CriticalPath} critical_path
 */

/**
 * @typedef {object} Snapshot
 * @property {Catalog} catalog
 * @property {Record<string, string>} route
 * @property {[string, SavedRun][]} runs
 * @property {[string, string, {table: Table, warnings: Warning[]}][]} diffs
 * @property {Record<string, unknown>} prepared
 */

/** @type {Record<string, string>} */
const UNPREPARED = {
  predict: "The prediction for these changes",
  passes: "This pipeline",
  snapshot: "This snapshot",
};

/**
 * @param {string} base64 Gzipped JSON.
 * @returns {Promise<Snapshot>}
 */
export async function unpack(base64) {
  const packed = await (await fetch(`data:application/gzip;base64,${base64}`)).blob();
  return new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/**
 * @param {Snapshot} snapshot
 * @returns {Source}
 */
export function saved(snapshot) {
  const runs = new Map(snapshot.runs);
  /** @param {string} name */
  const runNamed = (name) => runs.get(name) ?? missing("This run");
  return {
    live: false,
    catalog: async () => snapshot.catalog,
    summary: async (run) => ({
      ...runNamed(run).summary,
      merged_us: greatest(runNamed(run).ranks.map((rank) => rank.merged_us)),
    }),
    table: async (run, name, rank) => {
      const table = runNamed(run).tables[name] ?? missing("This table");
      const column = table.columns.indexOf("rank");
      if (rank === undefined || column < 0) return table;
      if (rank > (table.last_rank ?? rank)) missing(`This table of rank ${rank}`);
      return { ...table, last_rank: null, rows: table.rows.filter((row) => row[column] === rank) };
    },
    diff: async (before, after) =>
      snapshot.diffs.find((diff) => diff[0] === before && diff[1] === after)?.[2] ??
      missing("This comparison"),
    memoryCurves: async (run, index) => runNamed(run).ranks[index].memory_curves,
    stretches: async (run, tracks, span, pixels) =>
      tracks.map((track) => stretch(runNamed(run), track, span, pixels)),
    event: async (run, index, key) => details(runNamed(run), index, key) ?? missing("This event"),
    search: async (run, text, only) => search(runNamed(run), text, only),
    criticalPath: async (run) => runNamed(run).critical_path,
    ask: async (question, parameters) =>
      question === "sums"
        ? sums(runNamed(String(parameters.run)), parameters)
        : (snapshot.prepared[JSON.stringify([question, ...Object.values(parameters)])] ??
          missing(UNPREPARED[question] ?? "This")),
  };
}

/**
 * @param {string} what
 * @returns {never}
 */
function missing(what) {
  throw new Error(`${what} is not in the saved report. \`rankwise view\` shows everything.`);
}

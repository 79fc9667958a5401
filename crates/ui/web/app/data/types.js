// The answers of crates/ui/src/answers.rs.

/** @typedef {string | number | boolean | null} Cell */
/** @typedef {Record<string, any>} Row A table's row, by column. */
/** @typedef {{code: string, message: string, rank: number | null}} Warning */
/** @typedef {"us" | "bytes" | "share" | "gbps"} Unit */

/**
 * What a table says of a column; see crates/analysis/src/tables/column.rs.
 * @typedef {object} Declaration
 * @property {Unit | null} [unit]
 * @property {"plain" | "identifier" | "name" | "long_text" | "sentences" | "stack" | "depth"} [role]
 * @property {"sum" | "min" | "max" | "same" | {ratio: [string, string]} | {mean_by: string} | null} [combine]
 * @property {boolean} [is_nested] Whether a cell includes those of the rows inside its own.
 * @property {boolean} [is_key] Whether rows may be grouped by its numbers.
 * @property {boolean} [zero_is_absent]
 */

/** @typedef {Record<string, Declaration>} Declarations By column. */

/**
 * @typedef {object} Table
 * @property {string[]} columns
 * @property {Declarations} declarations
 * @property {boolean} groupable
 * @property {Cell[][]} rows
 * @property {number | null} [last_rank] Set if a saved report lacks the ranks after this one.
 */

/**
 * See crates/ui/src/curves.rs.
 * @typedef {object} MemoryCurve
 * @property {number | null} device
 * @property {number[]} time_us
 * @property {number[]} allocated_bytes
 * @property {(number | null)[]} reserved_bytes
 * @property {number | null} merged_us
 */

/**
 * See crates/ui/src/listing.rs.
 * @typedef {object} ListedRun
 * @property {string} name
 * @property {string[]} former_names
 * @property {string} title
 * @property {string} folder
 * @property {boolean} leads_folder
 * @property {boolean} is_pipeline
 * @property {[before: string, after: string] | null} usual_diff
 * @property {number[]} ranks
 * @property {string} version
 */

/**
 * @typedef {object} BenchResults
 * @property {Row[]} rows
 * @property {string | null} backend
 * @property {{name: string, cpu: string}[]} hosts
 * @property {{latency_us: (number | null)[][], bandwidth_gbps: (number | null)[][], findings: string[]}} [matrix]
 * @property {string[]} [regressions]
 * @property {string} [error]
 */

/**
 * @typedef {object} Catalog
 * @property {string} version Changes whenever the files do.
 * @property {ListedRun[]} runs
 * @property {string | null} opening The run that matters most.
 * @property {{name: string, about: string, needs: string}[]} tables
 * @property {Record<"hangs" | "snapshots" | "logs", string | null>} others For each kind of other file, a version, or null if there is none.
 * @property {string[]} unreadable
 * @property {string | null} problem Why there are no runs.
 * @property {{name: string, results: BenchResults, is_baseline: boolean}[]} benchmarks
 * @property {{op: string, bytes: number, busbw_gbps: number}[] | null} baseline
 * @property {[first: number, last: number][]} steps The ranges that `--step` chose.
 * @property {string[]} communication The patterns of `--communication`.
 */

/** @typedef {{name: string, source: "host" | "device" | "python", lanes: number}} TrackOutline */

/**
 * @typedef {object} Rank
 * @property {number} rank
 * @property {string} source
 * @property {string[]} libraries
 * @property {string[]} parallelism
 * @property {number} start_us When its first event is, on the aligned clock.
 * @property {number} duration_us
 * @property {TrackOutline[]} tracks
 * @property {string[]} recorded_with The profiler's options that were on.
 */

/** @typedef {{world_size: number | null, findings: Row[], warnings: Warning[], ranks: Rank[], merged_us?: number}} Summary A saved report merges events shorter than `merged_us`. */

/**
 * Times are from the rank's first event. With several events, name and key are a typical one's.
 * @typedef {[start: number, duration: number, category: string, name: number, key: number, events: number, busyPercent: number]} Block
 */

/** @typedef {{names: string[], lanes: Block[][]}} Stretch */
/** @typedef {{start: number, end: number}} Span Microseconds on the aligned clock. */
/** @typedef {{index: number, track: number}} TrackId `index` is the rank's place in the run. */

/** @typedef {TrackId & {lane: number, key: number, name: string, category: string, start_us: number, duration_us: number, relation?: string}} Place */

/**
 * @typedef {object} Details
 * @property {string} name
 * @property {Place | null} place
 * @property {[string, string][]} facts
 * @property {string[]} stack
 * @property {Row | null} collective
 * @property {Place[]} links
 */

/** @typedef {{total: number, matches: Place[]}} Matches */
/** @typedef {[index: number, track: number, start: number, duration: number]} PathSegment On the aligned clock. */
/** @typedef {{segments: PathSegment[], entries: Row[], notes: string[]}} CriticalPath */

/**
 * Where answers come from: the server, or the data inside a saved page.
 * @typedef {object} Source
 * @property {boolean} live
 * @property {() => Promise<Catalog>} catalog
 * @property {(run: string) => Promise<Summary>} summary
 * @property {(run: string, name: string, rank?: number) => Promise<Table>} table
 * @property {(before: string, after: string) => Promise<{table: Table, warnings: Warning[]}>} diff
 * @property {(run: string, index: number) => Promise<MemoryCurve[]>} memoryCurves
 * @property {(run: string, tracks: TrackId[], span: Span, pixels: number) => Promise<Stretch[]>} stretches
 * @property {(run: string, index: number, key: number) => Promise<Details>} event
 * @property {(run: string, text: string, index?: number) => Promise<Matches>} search
 * @property {(run: string) => Promise<CriticalPath>} criticalPath
 * @property {(question: string, parameters: Record<string, string | number>) => Promise<any>} ask For those of app/data/questions.js.
 */

/**
 * What every view is given.
 * @typedef {object} Context
 * @property {Source} source
 * @property {Catalog} catalog
 * @property {string} run
 * @property {string} version Changes whenever the run's files do.
 * @property {number[]} ranks The run's ranks.
 * @property {number | undefined} rank The chosen one; undefined for all.
 * @property {import("app/route.js").Route} route
 */

// oxlint-disable-next-line unicorn/require-module-specifiers -- it makes this file a module
export {};

// Numbers with their units.

/** @import { Cell, Declaration } from "app/data/types.js" */

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

const UNAVAILABLE = "n/a";

/** @param {number} value */
export function number(value) {
  return (Math.abs(value) >= 1000 ? whole : threeDigits).format(value);
}

/**
 * @param {number} value
 * @param {number} step
 * @param {string[]} units Each `step` times the one before.
 */
function scaled(value, step, units) {
  const power = units.findLastIndex((_, at) => at === 0 || Math.abs(value) >= step ** at * 0.9995);
  return `${number(value / step ** power)} ${units[power]}`;
}

/** @param {number} micros */
export function time(micros) {
  return micros === 0 ? "0" : scaled(micros * 1000, 1000, ["ns", "µs", "ms", "s"]);
}

/**
 * An instant, with the digits needed to tell it from one that is `precision` µs away.
 * @param {number} micros
 * @param {number} precision
 */
export function instant(micros, precision) {
  const [scale, unit] = precision >= 100_000 ? [1e6, "s"] : [1e3, "ms"];
  const digits = Math.max(0, Math.ceil(-Math.log10(precision / scale) - 1e-9));
  const format = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return `${(micros / scale + 0).toLocaleString("en", format)} ${unit}`;
}

/**
 * The distance between an axis's ticks: 1, 2 or 5 times a power of ten, and at least `rough`.
 * @param {number} rough
 */
export function tickStep(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * ([1, 2, 5].find((factor) => power * factor >= rough) ?? 10);
}

/**
 * Messages are often powers of two, which are round only in binary units.
 * @param {number} count
 */
export function bytes(count) {
  return Number.isInteger(Math.log2(count))
    ? scaled(count, 1024, ["B", "KiB", "MiB", "GiB", "TiB"])
    : scaled(count, 1000, ["B", "kB", "MB", "GB", "TB"]);
}

/** @param {number} share */
export function percent(share) {
  return `${(100 * share).toFixed(share > 0 && share < 0.1 ? 1 : 0)}%`;
}

/** @param {number} gbps */
export function bandwidth(gbps) {
  return `${number(gbps)} GB/s`;
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * @param {number} stage
 * @param {number} count Ranks whose stage is not known are put after this many.
 */
export function stageName(stage, count) {
  return stage < count ? `Stage ${stage}` : "No stage";
}

/**
 * Such as `rank 3`, `ranks 0–3, 8`, or for many `40 ranks: 0, 4, 8, 12, …`.
 * @param {number[]} ranks
 */
export function rankList(ranks) {
  const distinct = [...new Set(ranks)].toSorted((a, b) => a - b);
  const firsts = distinct.filter((rank, at) => distinct[at - 1] !== rank - 1);
  const lasts = distinct.filter((rank, at) => distinct[at + 1] !== rank + 1);
  const runs = firsts.map((first, at) => (first === lasts[at] ? first : `${first}–${lasts[at]}`));
  if (runs.length > 8)
    return `${counted(distinct.length, "rank")}: ${runs.slice(0, 4).join(", ")}, …`;
  return `${distinct.length === 1 ? "rank" : "ranks"} ${runs.join(", ")}`;
}

const FORMATS = { us: time, bytes, share: percent, gbps: bandwidth };

/**
 * @param {Declaration} declaration
 * @param {Cell | undefined} value
 */
export function cell({ unit }, value) {
  if (value === null || value === undefined) return UNAVAILABLE;
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value === "string") return value;
  return (unit ? FORMATS[unit] : number)(value);
}

/**
 * A column's name in words, without its unit.
 * @param {string} column
 */
export function words(column) {
  const parts = column.split(/[_-]/);
  const text = parts
    .filter((word) => parts.length === 1 || !Object.hasOwn(FORMATS, word))
    .join(" ");
  return text.charAt(0).toUpperCase() + text.slice(1);
}

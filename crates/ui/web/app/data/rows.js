// Sorting, filtering and grouping tables.

/** @import { Cell, Declaration, Row, Table } from "app/data/types.js" */

/**
 * @param {Table} table
 * @returns {Row[]}
 */
export function records({ columns, rows }) {
  return rows.map((row) => Object.fromEntries(columns.map((column, at) => [column, row[at]])));
}

/**
 * @template T, K
 * @param {T[]} items
 * @param {(item: T) => K} keyOf
 * @returns {[K, T[]][]} In order of first appearance.
 */
export function groupBy(items, keyOf) {
  return [...Map.groupBy(items, keyOf)];
}

/** @param {number[]} values */
export function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

/**
 * `Math.max` for lists too long to spread.
 * @param {number[]} values
 */
export function greatest(values) {
  return values.reduce((most, value) => Math.max(most, value), -Infinity);
}

/**
 * `Math.min` for lists too long to spread.
 * @param {number[]} values
 */
export function smallest(values) {
  return values.reduce((least, value) => Math.min(least, value), Infinity);
}

/**
 * @param {Row[]} rows
 * @param {string} column
 */
export function meanOf(rows, column) {
  return sum(rows.map((row) => row[column] ?? 0)) / rows.length;
}

/**
 * @param {Table} table
 * @param {string} column
 */
export function isText({ columns, rows }, column) {
  const at = columns.indexOf(column);
  return typeof rows.find((row) => row[at] !== null)?.[at] === "string";
}

/**
 * The rows in which some text cell contains `text`, whatever its case.
 * @param {Table} table
 * @param {string} text
 * @returns {Table}
 */
export function filtered(table, text) {
  const wanted = text.toLowerCase();
  /** @param {Cell} cell */
  const matches = (cell) => typeof cell === "string" && cell.toLowerCase().includes(wanted);
  return wanted ? { ...table, rows: table.rows.filter((row) => row.some(matches)) } : table;
}

/**
 * Unavailable figures come last in either direction.
 * @param {Table} table
 * @param {string} column
 * @param {boolean} descending
 * @returns {Table}
 */
export function sorted(table, column, descending) {
  const at = table.columns.indexOf(column);
  const { compare } = new Intl.Collator("en", { numeric: true });
  /** @type {(a: Cell, b: Cell) => number} */
  const order = (a, b) => {
    if (a === null || b === null) return Number(a === null) - Number(b === null);
    const ascending =
      typeof a === "number" && typeof b === "number" ? a - b : compare(String(a), String(b));
    return descending ? -ascending : ascending;
  };
  return at < 0 ? table : { ...table, rows: table.rows.toSorted((a, b) => order(a[at], b[at])) };
}

/**
 * The rows whose cell in `column` reads `value`.
 * @param {Table} table
 * @param {string} column
 * @param {string} value
 * @returns {Table}
 */
export function where(table, column, value) {
  const at = table.columns.indexOf(column);
  return { ...table, rows: table.rows.filter((row) => String(row[at]) === value) };
}

/**
 * One row for each value of `key`. Columns that cannot be combined are left out. So are those whose
 * cells include one another's, which `nested` then names.
 * @param {Table} table
 * @param {string} key
 * @returns {Table & {nested: string[]}}
 */
export function grouped(table, key) {
  const groups = groupBy(records(table), (row) => row[key]);
  const liesApart = groups.every(([, rows]) => agree(rows, "name") || agree(rows, "depth"));
  const nested = table.columns.filter(
    (column) => table.declarations[column].is_nested && !liesApart,
  );
  const combined = table.columns.filter(
    (column) => column !== key && table.declarations[column].combine && !nested.includes(column),
  );
  return {
    ...table,
    columns: [key, "rows", ...combined],
    declarations: { ...table.declarations, rows: {} },
    groupable: false,
    nested,
    rows: groups.map(([value, rows]) => [
      value,
      rows.length,
      ...combined.map((column) => combine(rows, column, table.declarations[column])),
    ]),
  };
}

/**
 * @param {Row[]} rows
 * @param {string} column
 */
function sumOf(rows, column) {
  return sum(rows.map((row) => row[column]));
}

/**
 * @param {Row[]} rows
 * @param {string} column
 */
function agree(rows, column) {
  return column in rows[0] && rows.every((row) => row[column] === rows[0][column]);
}

/**
 * @param {Row[]} rows
 * @param {string} column
 * @param {Declaration} declaration
 * @returns {Cell}
 */
function combine(rows, column, { combine: how }) {
  const known = rows.filter((row) => row[column] !== null);
  if (how === "same") return agree(rows, column) ? rows[0][column] : "mixed";
  if (how instanceof Object && "mean_by" in how) {
    // As within a rank, the mean stands if the figure is known for most of the weight.
    const weight = sumOf(known, how.mean_by);
    if (2 * weight <= sumOf(rows, how.mean_by)) return null;
    return sum(known.map((row) => row[column] * row[how.mean_by])) / weight;
  }
  if (!how || known.length < rows.length) return null;
  if (how === "sum") return sumOf(rows, column);
  if (how === "min") return smallest(rows.map((row) => row[column]));
  if (how === "max") return greatest(rows.map((row) => row[column]));
  return sumOf(rows, how.ratio[0]) / sumOf(rows, how.ratio[1]);
}

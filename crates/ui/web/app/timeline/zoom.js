// The stretch of time on the screen.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { greatest, smallest } from "app/data/rows.js";
import { amend, current } from "app/route.js";

/** @import { Rank, Span } from "app/data/types.js" */
/** @import { Route } from "app/route.js" */

const SHORTEST_US = 0.05;
const SETTLE_MS = 200;

/** @typedef {ReturnType<typeof useZoom>} Zoom */

/**
 * @param {Rank[]} ranks
 * @param {Route} route
 */
export function useZoom(ranks, route) {
  const first = smallest(ranks.map((rank) => rank.start_us));
  const last = greatest(ranks.map((rank) => rank.start_us + rank.duration_us));
  const margin = Math.max(SHORTEST_US, 0.01 * (last - first));
  const whole = { start: first - margin, end: last + margin };

  /** @type {(start: number, length: number) => Span} */
  const bounded = (start, length) => {
    const kept = Math.min(whole.end - whole.start, Math.max(SHORTEST_US, length));
    const from = Math.max(whole.start, Math.min(whole.end - kept, start));
    return { start: from, end: from + kept };
  };
  const linked = () => {
    const [start, end] = [Number(route.from), Number(route.to)];
    return Number.isFinite(end - start) && end > start ? bounded(start, end - start) : whole;
  };
  const [span, setSpan] = useState(linked);
  const [from, to] = [span.start, span.end].map((end) =>
    span.end - span.start < last - first ? end.toFixed(3) : undefined,
  );

  useSettled({ from, to }, route, () => setSpan(linked()));

  return {
    span,
    /** @type {(factor: number, pivot?: number) => void} The pivot is a share of the width. */
    scale: (factor, pivot = 0.5) =>
      setSpan(({ start, end }) => {
        const length = Math.max(SHORTEST_US, (end - start) * factor);
        return bounded(start + pivot * (end - start - length), length);
      }),
    /** @type {(share: number) => void} */
    pan: (share) =>
      setSpan(({ start, end }) => bounded(start + share * (end - start), end - start)),
    /** @type {(start: number, duration: number) => void} */
    show: (start, duration) => setSpan(bounded(start - 0.5 * duration, 2 * duration)),
    reset: () => setSpan(whole),
  };
}

/**
 * Keeps `values` in the address, and calls `follow` when something else changes them there. Browsers limit
 * how often the address may change, so it is written only once they have settled, or before a
 * press that may leave the view.
 * @param {Route} values
 * @param {Route} route
 * @param {() => void} follow
 */
export function useSettled(values, route, follow) {
  const shown = Object.values(values).join();
  const valuesIn = (/** @type {Route} */ other) =>
    Object.keys(values)
      .map((name) => other[name])
      .join();
  const address = valuesIn(route);
  const written = useRef(address);
  useLayoutEffect(() => {
    const waiting = new AbortController();
    const write = () => {
      waiting.abort();
      // Back or a link has changed them, and the page has yet to hear of it.
      if (valuesIn(current()) !== written.current) return;
      written.current = shown;
      amend(values);
    };
    const timer = setTimeout(write, SETTLE_MS);
    const options = { capture: true, signal: waiting.signal };
    waiting.signal.addEventListener("abort", () => clearTimeout(timer));
    addEventListener("pointerdown", write, options);
    addEventListener("keydown", ({ repeat }) => repeat || write(), options);
    return () => waiting.abort();
  }, [shown]);
  // The view may have moved on by the time that its own address comes back.
  useLayoutEffect(() => {
    if (address !== written.current) follow();
    written.current = address;
  }, [address]);
}

// What is shown is kept in the address, as `#view?name=value`, so that any view can be linked to.

import { useEffect, useState } from "preact/hooks";

/** @typedef {Record<string, string | undefined>} Route */

/** These carry over from one view to the next. */
const SHARED = ["run", "rank"];

/** @returns {Route} */
export function current() {
  const [view, ...query] = location.hash.slice(1).split("?");
  return { ...Object.fromEntries(new URLSearchParams(query.join("?"))), view: view || undefined };
}

/**
 * The address of the present route with `changes`. Another view or run starts afresh.
 * @param {Route} changes
 */
export function link(changes) {
  const route = current();
  const stays = !("view" in changes || "run" in changes);
  const kept = Object.entries(route).filter(
    ([name]) => stays || name === "view" || SHARED.includes(name),
  );
  const { view, ...rest } = { ...Object.fromEntries(kept), ...changes };
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(rest)) if (value) query.set(name, value);
  return `#${view ?? ""}${query.size ? `?${query}` : ""}`;
}

/** @param {Route} changes */
export function go(changes) {
  location.hash = link(changes);
}

/**
 * Like `go`, for changes too small to deserve a place in the history.
 * @param {Route} changes
 */
export function amend(changes) {
  location.replace(link(changes));
}

/**
 * Writes a choice that the page made into the address, and keeps all else that is there.
 * @param {Route} choices
 */
export function pin(choices) {
  amend({ ...current(), ...choices });
}

export function useRoute() {
  const [route, setRoute] = useState(current);
  useEffect(() => {
    const follow = () => setRoute(current());
    addEventListener("hashchange", follow);
    follow();
    return () => removeEventListener("hashchange", follow);
  }, []);
  return route;
}

/**
 * Like `useState`, for a text that is kept in the address, so that a reload or a link keeps it.
 * Setting it adds nothing to the history.
 * @param {string} name
 * @param {string} [usual] The value while the address has none. It is never written there.
 * @returns {[string, (value: string) => void]}
 */
export function useParameter(name, usual = "") {
  useRoute();
  // Read afresh, since `hashchange` comes too late for a box that is being typed in.
  const value = current()[name] ?? usual;
  return [value, (chosen) => amend({ [name]: chosen === usual ? undefined : chosen })];
}

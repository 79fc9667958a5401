// Two axes for a picture that the caller draws as SVG. A drag zooms, if the caller lets it.

import { useRef, useState } from "preact/hooks";
import { tickStep } from "app/format.js";
import { useSize } from "app/hooks.js";
import { html } from "app/html.js";
import { showTip } from "app/parts/tip.js";
import { useParameter } from "app/route.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [66, 14, 18, 40];
const CLICK_PIXELS = 4;

/**
 * @typedef {object} Axis
 * @property {string} name
 * @property {number} from At the left, or at the bottom.
 * @property {number} to
 * @property {(value: number, step: number) => string} format `step` is the distance between ticks.
 * @property {boolean} [log]
 * @property {number[]} [ticks] In place of round numbers.
 */

/** @typedef {{x: (value: number) => number, y: (value: number) => number, width: number, height: number}} Scales In pixels inside the axes. */

/**
 * @typedef {object} PlotProps
 * @property {string} name
 * @property {number} height Inside the axes.
 * @property {Axis} x
 * @property {Axis} y
 * @property {(scales: Scales) => unknown} children
 * @property {(from: number, to: number) => void} [onZoom]
 * @property {(x: number) => void} [onPick]
 * @property {(x: number, y: number) => string} [describe] On linear axes.
 */

/** @param {PlotProps} props */
export function Plot({ name, height, x, y, children, onZoom, onPick, describe }) {
  const { ref, width: outer } = useSize();
  const width = Math.max(1, outer - LEFT - RIGHT);
  /** @type {Scales} */
  const scales = {
    x: (value) => width * shareOf(x, value),
    y: (value) => height * (1 - shareOf(y, value)),
    width,
    height,
  };
  const pressed = useRef(/** @type {number | undefined} */ (undefined));
  const [dragged, setDragged] = useState(/** @type {number[] | undefined} */ (undefined));
  /** @param {PointerEvent} event */
  const pointOf = (event) => {
    const { left = 0, top = 0 } = ref.current?.getBoundingClientRect() ?? {};
    return [Math.max(0, Math.min(width, event.x - left - LEFT)), event.y - top - TOP];
  };
  /** @param {number} pixel */
  const valueAt = (pixel) => x.from + ((x.to - x.from) * pixel) / width;
  const release = () => {
    pressed.current = undefined;
    setDragged(undefined);
  };
  const pointer = {
    onPointerDown: (/** @type {PointerEvent} */ event) => (pressed.current = pointOf(event)[0]),
    /** @param {PointerEvent & {currentTarget: Element}} event */
    onPointerMove(event) {
      const [[across, down], start] = [pointOf(event), event.buttons ? pressed.current : undefined];
      if (onZoom && start !== undefined && Math.abs(across - start) > CLICK_PIXELS) {
        // Not before now, since a captured pointer clicks on no link.
        event.currentTarget.setPointerCapture(event.pointerId);
        setDragged([start, across].toSorted((a, b) => a - b));
      } else if (describe) {
        const level = y.to - ((y.to - y.from) * down) / height;
        showTip(describe(valueAt(across), level), event.x, event.y);
      }
    },
    /** @param {PointerEvent} event */
    onPointerUp(event) {
      if (dragged) onZoom?.(valueAt(dragged[0]), valueAt(dragged[1]));
      else if (pressed.current !== undefined) onPick?.(valueAt(pointOf(event)[0]));
      release();
    },
    onPointerCancel: release,
    onDragStart: (/** @type {Event} */ event) => event.preventDefault(),
  };

  const across = ticksOf(x, width / 110).map(
    ({ value, text }) =>
      html`<g transform="translate(${scales.x(value)} 0)">
        <line y2=${height} /><text y=${height + 15} text-anchor="middle">${text}</text>
      </g>`,
  );
  const up = ticksOf(y, height / 50).map(
    ({ value, text }) =>
      html`<g transform="translate(0 ${scales.y(value)})">
        ${!y.ticks && html`<line x2=${width} />`}<text x="-6" y="4" text-anchor="end">${text}</text>
      </g>`,
  );
  return html`<div ref=${ref}>
    <svg class="plot" role="group" aria-label=${name} height=${TOP + height + BOTTOM} ...${pointer}>
      <g transform="translate(${LEFT} ${TOP})">
        <g class="axes">
          ${across}${up}
          <text x=${width / 2} y=${height + 33} text-anchor="middle">${x.name}</text>
          <text x="-6" y="-9" text-anchor="end">${y.name}</text>
        </g>
        <svg width=${width} height=${height}>${outer > 0 && children(scales)}</svg>
        ${dragged && html`<rect class="dragged" x=${dragged[0]} width=${dragged[1] - dragged[0]} height=${height} />`}
      </g>
    </svg>
  </div>`;
}

/**
 * An upright line with a name, which stands on the side that has room for it.
 * @param {{scales: Scales, at: number, text: string, kind: string, top: number}} props
 */
export function Mark({ scales: { x, width, height }, at, text, kind, top }) {
  if (x(at) < 0 || x(at) > width) return null;
  const side = x(at) > width / 2 ? -1 : 1;
  return html`<line class="mark ${kind}" x1=${x(at)} x2=${x(at)} y2=${height} />
    <text
      class="mark ${kind}"
      x=${x(at) + 5 * side}
      y=${top}
      text-anchor=${side < 0 ? "end" : "start"}
      >${text}</text
    >`;
}

/** The part of a plot's horizontal axis that the address has zoomed to, if any. */
export function usePlotZoom() {
  const [text, setText] = useParameter("zoom");
  const [from, to] = text.split("_").map(Number);
  const isZoomed = Number.isFinite(to - from) && to > from;
  return {
    zoom: isZoomed ? { from: Math.floor(from), to: Math.ceil(to) } : undefined,
    /** @type {(start: number, end: number) => void} */
    onZoom: (start, end) => setText(`${Math.floor(start)}_${Math.ceil(end)}`),
    control: isZoomed
      ? html`<button onClick=${() => setText("")}>Show all</button>`
      : html`<span class="faint">Drag to zoom.</span>`,
  };
}

/**
 * @param {Axis} axis
 * @param {number} value
 */
function shareOf({ from, to, log }, value) {
  return log ? Math.log(value / from) / Math.log(to / from) : (value - from) / (to - from || 1);
}

/**
 * @param {Axis} axis
 * @param {number} room About how many fit.
 */
function ticksOf({ from, to, log, ticks, format }, room) {
  if (ticks) return ticks.map((value) => ({ value, text: format(value, 1) }));
  const [first, last] = log ? [Math.log10(from), Math.log10(to)] : [from, to];
  const step = tickStep(Math.max(log ? 1 : 0, (last - first) / Math.max(2, room)));
  const count = Math.floor(last / step) - Math.ceil(first / step) + 1;
  return Array.from({ length: count || 0 }, (_, at) => {
    const tick = (Math.ceil(first / step) + at) * step;
    const value = log ? 10 ** tick : tick;
    return { value, text: format(value, step) };
  });
}

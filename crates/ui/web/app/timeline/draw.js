// Paints the part of the timeline that is on the screen.

import { colour } from "app/categories.js";
import { instant, tickStep, time } from "app/format.js";
import { LANE, RULER, idOf } from "app/timeline/layout.js";
import { covers } from "app/timeline/range.js";

/** @import { Details, PathSegment, Place, Span, Stretch } from "app/data/types.js" */
/** @import { Member } from "app/timeline/collective.js" */
/** @import { Range } from "app/timeline/range.js" */
/** @import { Band } from "app/timeline/layout.js" */

const TICK_SPACING = 110;
const NARROWEST_LABEL = 28;
const DIMMED = 0.22;
/** With more links than this, lines to those off the screen would blot out the events. */
const MOST_LINES_OFF_SCREEN = 16;
/** With more than this, the links are only outlined. */
const MOST_LINES = 64;
const RANGE = "#3b78d8";
const LATE = "#d22d25";

/**
 * What is marked among the events.
 * @typedef {object} Marks
 * @property {string} search In lower case.
 * @property {Details | undefined} selection
 * @property {Member[]} members The ranks of the selected call.
 * @property {PathSegment[] | undefined} path
 * @property {Range | undefined} range
 */

/**
 * @typedef {object} Screen
 * @property {Band[]} bands
 * @property {Map<string, Stretch>} stretches By band.
 * @property {Span} span
 * @property {number} width
 * @property {number} height
 * @property {number} scroll
 * @property {import("app/theme.js").Palette} palette
 */

/** @typedef {Screen & Marks} Scene */

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Scene} scene
 */
export function draw(pen, scene) {
  const { width, height, scroll, palette } = scene;
  const ticks = ticksOf(scene);
  pen.fillStyle = palette.line;
  for (const { x } of ticks) pen.fillRect(x, 0, 1, height);

  pen.save();
  pen.translate(0, -scroll);
  for (const band of scene.bands.filter(
    ({ top, height: own }) => top + own > scroll && top < scroll + height,
  )) {
    pen.fillStyle = palette.page;
    if (band.track < 0) pen.fillRect(0, band.top, width, band.height - 2);
    const stretch = scene.stretches.get(band.id);
    if (stretch) drawTrack(pen, scene, band, stretch);
    if (scene.range && covers(scene.range, band)) shade(pen, scene, scene.range, band);
  }
  const bands = new Map(scene.bands.map((band) => [band.id, band]));
  drawPath(pen, scene, bands);
  drawSelection(pen, scene, bands);
  drawLast(pen, scene, bands);
  pen.restore();

  pen.fillStyle = palette.card;
  pen.fillRect(0, 0, width, RULER);
  pen.fillStyle = palette.faint;
  for (const { x, text } of ticks) {
    pen.fillRect(x, RULER - 14, 1, 14);
    pen.fillText(text, x + 4, RULER / 2);
  }
  if (scene.range) drawMeasure(pen, scene, scene.range);
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Scene} scene
 * @param {Range} range
 * @param {Band} band
 */
function shade(pen, scene, { start, end }, band) {
  const [left, width] = extent(scene, start, end - start);
  pen.fillStyle = `${RANGE}38`;
  if (width >= 0) pen.fillRect(left, band.top, width, band.height);
}

/**
 * A range's two ends, and its length in the ruler.
 * @param {CanvasRenderingContext2D} pen
 * @param {Scene} scene
 * @param {Range} range
 */
function drawMeasure(pen, scene, { start, end }) {
  const [left, width] = extent(scene, start, end - start);
  if (width < 0) return;
  pen.fillStyle = RANGE;
  pen.fillRect(left, RULER / 2 - 1, width, 2);
  for (const x of [left, left + width]) pen.fillRect(Math.round(x), 4, 1, scene.height);
  drawTag(pen, scene, time(end - start), { x: left + width / 2, y: RULER / 2, align: 0.5 });
}

/**
 * Marks the rank that began the selected call last, and that instant on the others.
 * @param {CanvasRenderingContext2D} pen
 * @param {Scene} scene
 * @param {Map<string, Band>} bands
 */
function drawLast(pen, scene, bands) {
  const last = scene.members.find(({ isLast }) => isLast);
  if (!last) return;
  const x = xOf(scene, last.start);
  if (x < 0 || x > scene.width) return;
  pen.fillStyle = LATE;
  pen.fillRect(Math.round(x), scene.scroll, 1, scene.height);
  const band = last.place && bands.get(idOf(last.place));
  if (!last.place || !band) return;
  const y = band.top + (Math.min(last.place.lane, band.lanes - 1) + 0.5) * LANE;
  const skew = scene.selection?.collective?.start_skew_us ?? 0;
  drawTag(pen, scene, `last, by ${time(skew)}`, { x: x - 3, y, align: 1 });
}

/**
 * White text on the pen's colour, kept on the screen. `align` is the share of it that lies left of `x`.
 * @param {CanvasRenderingContext2D} pen
 * @param {Scene} scene
 * @param {string} text
 * @param {{x: number, y: number, align: number}} place
 */
function drawTag(pen, scene, text, { x, y, align }) {
  const width = pen.measureText(text).width + 10;
  const left = Math.max(0, Math.min(scene.width - width, x - align * width));
  pen.beginPath();
  pen.roundRect(left, y - 8, width, 16, 4);
  pen.fill();
  pen.fillStyle = "#fff";
  pen.fillText(text, left + 5, y);
}

/**
 * @param {Scene} scene
 * @param {number} micros
 */
function xOf({ span, width }, micros) {
  return ((micros - span.start) / (span.end - span.start)) * width;
}

/**
 * The left edge and width of a stretch of time, cut to a little beyond the screen.
 * @param {Scene} scene
 * @param {number} start
 * @param {number} duration
 */
function extent(scene, start, duration) {
  const left = Math.max(-4, xOf(scene, start));
  return [left, Math.min(scene.width + 4, xOf(scene, start + duration)) - left];
}

/** @param {Scene} scene */
function ticksOf(scene) {
  const { start, end } = scene.span;
  const step = tickStep(((end - start) * TICK_SPACING) / scene.width);
  const ticks = [];
  for (let count = Math.ceil(start / step); count * step < end; count++) {
    ticks.push({ x: Math.round(xOf(scene, count * step)), text: instant(count * step, step) });
  }
  return ticks;
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Scene} scene
 * @param {Band} band
 * @param {Stretch} stretch
 */
function drawTrack(pen, scene, band, { names, lanes }) {
  const isDimmed = names.map(
    (name) => Boolean(scene.path) || !name.toLowerCase().includes(scene.search),
  );
  for (const [lane, blocks] of lanes.slice(0, band.lanes).entries()) {
    const top = band.top + lane * LANE;
    for (const [start, duration, category, name, , events, busy] of blocks) {
      const [left, width] = extent(scene, band.origin + start, duration);
      if (width < 0) continue;
      // Merged events are as pale as they are sparse, so that an idle device does not look busy.
      pen.globalAlpha = (isDimmed[name] ? DIMMED : 1) * (0.25 + 0.0075 * busy);
      pen.fillStyle = colour(category);
      pen.fillRect(left, top, Math.max(1, width > 4 ? width - 1 : width), LANE - 1);
      if (events === 1 && width >= NARROWEST_LABEL) {
        Object.assign(
          pen,
          isDimmed[name]
            ? { globalAlpha: 0.6, fillStyle: scene.palette.ink }
            : { fillStyle: "#10151d" },
        );
        drawLabel(pen, names[name], Math.max(0, left), top, width + Math.min(0, left));
      }
    }
  }
  pen.globalAlpha = 1;
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {string} text
 * @param {number} left
 * @param {number} top
 * @param {number} width
 */
function drawLabel(pen, text, left, top, width) {
  pen.save();
  pen.beginPath();
  pen.rect(left, top, width - 3, LANE);
  pen.clip();
  // Kernel names can run to kilobytes.
  pen.fillText(text.slice(0, width / 3), left + 3, top + LANE / 2);
  pen.restore();
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Scene} scene
 * @param {Map<string, Band>} bands
 */
function drawPath(pen, scene, bands) {
  pen.fillStyle = colour("waiting");
  for (const [index, track, start, duration] of scene.path ?? []) {
    const band = bands.get(idOf({ index, track }));
    const [left, width] = extent(scene, start, duration);
    if (!band || width < 0) continue;
    pen.globalAlpha = 0.3;
    pen.fillRect(left, band.top, width, band.lanes * LANE - 1);
    pen.globalAlpha = 1;
    pen.fillRect(left, band.top - 2, Math.max(1, width), 3);
  }
}

/**
 * Outlines the selected event and those linked to it, with a line to each.
 * @param {CanvasRenderingContext2D} pen
 * @param {Scene} scene
 * @param {Map<string, Band>} bands
 */
function drawSelection(pen, scene, bands) {
  /** @param {Place} place */
  const outline = (place) => {
    const band = bands.get(idOf(place));
    if (!band) return undefined;
    // An event in a folded lane is marked on the last lane that is shown.
    const top = band.top + Math.min(place.lane, band.lanes - 1) * LANE;
    const [left, width] = extent(scene, band.origin + place.start_us, place.duration_us);
    if (width >= 0) pen.strokeRect(left, top, Math.max(2, width), LANE - 1);
    return { x: xOf(scene, band.origin + place.start_us), y: top + LANE / 2 };
  };
  Object.assign(pen, { strokeStyle: scene.palette.ink, lineWidth: 2.5 });
  const from = scene.selection?.place && outline(scene.selection.place);
  const links = scene.selection?.links ?? [];
  // The ranks of a call lie below one another, and need no lines.
  const members = new Set(scene.members.map(({ place }) => place));
  for (const link of links) {
    Object.assign(pen, { lineWidth: 1.25, globalAlpha: 1 });
    const to = outline(link);
    if (!from || !to || links.length > MOST_LINES || members.has(link)) continue;
    const isOnScreen = to.y >= scene.scroll && to.y <= scene.scroll + scene.height;
    if (!isOnScreen && links.length > MOST_LINES_OFF_SCREEN) continue;
    pen.globalAlpha = link.relation ? 0.9 : 0.4;
    pen.setLineDash(link.relation ? [5, 3] : []);
    pen.beginPath();
    pen.moveTo(from.x, from.y);
    pen.lineTo(to.x, to.y);
    pen.stroke();
    pen.setLineDash([]);
  }
  pen.globalAlpha = 1;
}

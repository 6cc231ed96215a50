// The timeline's geometry: lanes, the mapping between time and pixels, zooming and panning.

import { getElement } from "../dom.js";
import { state, updateState } from "../state.js";

export const LANES = {
  overview: { top: 0, height: 12 },
  ruler: { top: 14, height: 22 },
  labels: { top: 38, height: 40 },
  predictions: { top: 82, height: 40 },
  confidence: { top: 125, height: 22 },
};
const MIN_VIEW_SECONDS = 1;

export const canvas = getElement("timeline-canvas", HTMLCanvasElement);
let width = 1;

export const getWidth = () => width;

export function measureWidth() {
  width = canvas.clientWidth;
  return width;
}

/** @param {number} time */
export const convertToX = (time, { start, end } = state.view) => ((time - start) / (end - start)) * width;
/** @param {number} x */
export const convertToTime = (x, { start, end } = state.view) => start + (x / width) * (end - start);

/**
 * Shows `duration` seconds from `start`, as far as the item permits.
 * @param {number} start
 * @param {number} duration
 */
export function setView(start, duration) {
  const { item } = state;
  duration = Math.min(Math.max(duration, MIN_VIEW_SECONDS), item.end - item.start);
  start = Math.max(Math.min(start, item.end - duration), item.start);
  updateState({ view: { start, end: start + duration } });
}

/** @param {number} factor */
export function zoomView(factor, anchorTime = state.time) {
  const { start, end } = state.view;
  const duration = Math.max((end - start) * factor, MIN_VIEW_SECONDS);
  const fraction = (anchorTime - start) / (end - start);
  setView(anchorTime - duration * (fraction >= 0 && fraction <= 1 ? fraction : 0.5), duration);
}

/**
 * Returns each span with its `top` and `height` in `lane`. Overlapping spans get separate rows.
 * @param {LabelledSpan[]} spans
 * @param {Lane} lane
 */
export function layOutSpans(spans, lane) {
  /** @type {number[]} */
  const rowEnds = [];
  const visible = spans.filter((span) => span.end > state.view.start && span.start < state.view.end);
  const rows = visible.map((span) => {
    const freeRow = rowEnds.findIndex((end) => end <= span.start);
    const row = freeRow < 0 ? rowEnds.length : freeRow;
    rowEnds[row] = span.end;
    return row;
  });
  const height = lane.height / rowEnds.length;
  return visible.map((span, index) => ({ span, top: lane.top + rows[index] * height, height }));
}

// Draws the timeline: an overview, the ruler, labels, predictions and confidence.

import { formatPercent, formatTime, getClassColor } from "../format.js";
import {
  BACKGROUND,
  getOpenMarks,
  getVisibleLabels,
  getVisiblePredictions,
  isBlind,
  isSegmentation,
  state,
} from "../state.js";
import { canvas, convertToX, getWidth, LANES, layOutSpans } from "./viewport.js";

const TICK_SECONDS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400];
const MIN_TICK_PIXELS = 70;
const MIN_TEXT_PIXELS = 34;
const COLORS = {
  lane: "#101318",
  stripe: "#262c38",
  muted: "#9da7b8",
  text: "#e8ebf1",
  darkText: "#0b0e13",
  accent: "#7cc4ff",
  reviewed: "#3b4454",
};
/** @type {Record<string, string>} */
const SOURCE_SUFFIXES = { accepted: "· accepted", audit: "· blind" };
const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));

/**
 * Returns the left edge and the width of `span`, clipped to the canvas and at least 1 pixel wide.
 * @param {Span} span
 * @param {Span} [view]
 */
function getExtent(span, view) {
  const left = Math.max(convertToX(span.start, view), -4);
  return [left, Math.max(Math.min(convertToX(span.end, view), getWidth() + 4) - left, 1)];
}

/**
 * @param {Span} span
 * @param {Lane} lane
 * @param {string} color
 * @param {Span} [view]
 */
function fillSpan(span, { top, height }, color, view) {
  const [left, width] = getExtent(span, view);
  context.fillStyle = color;
  context.fillRect(left, top, width, height);
}

/**
 * @param {Lane} lane
 * @param {string} text
 */
function drawMessage(lane, text) {
  context.fillStyle = COLORS.muted;
  context.fillText(text, 10, lane.top + lane.height / 2);
}

function drawOverview() {
  const { item, view } = state;
  fillSpan(item, LANES.overview, COLORS.lane, item);
  for (const span of getVisibleLabels()) {
    fillSpan(
      span,
      { top: 3, height: 6 },
      span.label === BACKGROUND ? COLORS.reviewed : getClassColor(span.label),
      item,
    );
  }
  if (view.end - view.start < item.end - item.start - 1e-6) {
    const [left, width] = getExtent(view, item);
    context.strokeStyle = COLORS.text;
    context.strokeRect(left + 0.5, 0.5, Math.max(width - 1, 2), LANES.overview.height - 1);
  }
}

function drawRuler() {
  const { start, end } = state.view;
  const { top, height } = LANES.ruler;
  const step = TICK_SECONDS.find((seconds) => (seconds / (end - start)) * getWidth() >= MIN_TICK_PIXELS) ?? end - start;
  context.fillStyle = COLORS.muted;
  for (let index = Math.ceil(start / step); index * step < end; index++) {
    const x = Math.round(convertToX(index * step));
    context.fillRect(x, top + 8, 1, height - 8);
    context.fillText(formatTime(index * step, step < 1 ? 1 : 0), x + 5, top + 12);
  }
  if (state.played) fillSpan(state.played, { top: top + height - 2, height: 2 }, COLORS.accent);
}

/** @param {Lane} lane */
function drawUnreviewedStripes({ top, height }) {
  context.strokeStyle = COLORS.stripe;
  context.beginPath();
  for (let x = -height; x < getWidth(); x += 9) {
    context.moveTo(x, top + height);
    context.lineTo(x + height, top);
  }
  context.stroke();
}

/**
 * Manual labels are solid. Predictions, accepted or not, are tinted.
 * @param {LabelledSpan[]} spans
 * @param {Lane} lane
 */
function drawSpans(spans, lane) {
  for (const { span, top, height } of layOutSpans(spans, lane)) {
    const [left, width] = getExtent(span);
    const isBackground = span.label === BACKGROUND;
    const isPrediction = span.confidence !== undefined;
    const isTinted = isPrediction || span.source === "accepted";
    const color = isBackground ? COLORS.reviewed : getClassColor(span.label);
    const box = /** @type {const} */ ([left, top, width > 4 ? width - 1 : width, height > 12 ? height : height - 1]);
    if (isTinted && !isPrediction) {
      context.fillStyle = COLORS.lane;
      context.fillRect(...box);
    }
    context.fillStyle = isTinted && width > 4 ? `${color}55` : color;
    context.fillRect(...box);
    context.fillStyle = color;
    if (isTinted) context.fillRect(left, top + height - 3, box[2], 3);
    if (width >= MIN_TEXT_PIXELS && height >= 13) {
      const suffix = isPrediction ? formatPercent(span.confidence ?? null) : SOURCE_SUFFIXES[span.source ?? ""];
      const candidates = [
        `${span.label} ${suffix ?? ""}`,
        span.label,
        isBackground ? "" : `${span.label.slice(0, Math.floor(width / 9) - 1)}…`,
      ];
      const text = candidates.find((value) => context.measureText(value).width <= width - 10) ?? "";
      context.fillStyle = isBackground ? COLORS.muted : isTinted ? COLORS.text : COLORS.darkText;
      context.fillText(text, Math.max(left, 0) + 6, top + height / 2);
    }
  }
}

/**
 * Each pixel column shows the lowest confidence within it, so that doubt stays visible.
 * @param {LabelledSpan[]} predictions
 */
function drawConfidence(predictions) {
  const { item, view } = state;
  const { top, height } = LANES.confidence;
  const color = `${COLORS.accent}70`;
  if (!item.confidence.length || predictions !== item.predictions) {
    for (const span of predictions) {
      const barHeight = height * (span.confidence ?? 0);
      fillSpan(span, { top: top + height - barHeight, height: barHeight }, color);
    }
    return;
  }
  const valuesPerSecond = item.confidence.length / item.end;
  const valuesPerPixel = ((view.end - view.start) * valuesPerSecond) / getWidth();
  context.beginPath();
  for (let x = 0; x < getWidth(); x++) {
    const first = view.start * valuesPerSecond + x * valuesPerPixel;
    const values = item.confidence.subarray(first, Math.floor(first + valuesPerPixel) + 1);
    const barHeight = (height * values.reduce((a, b) => Math.min(a, b), 255)) / 255;
    context.rect(x, top + height - barHeight, 1, barHeight);
  }
  context.fillStyle = color;
  context.fill();
}

/**
 * @param {Span} span
 * @param {number} top
 * @param {number} bottom
 * @param {string} color
 */
function drawOutline(span, top, bottom, color) {
  const [left, width] = getExtent(span);
  context.lineWidth = 2;
  context.strokeStyle = color;
  context.strokeRect(left, top - 1, width, bottom - top + 2);
  context.lineWidth = 1;
}

function drawSelection() {
  const { mode, review, item } = state;
  const { labels, predictions } = LANES;
  const bottom = predictions.top + predictions.height;
  if (review?.current?.item === item.index) drawOutline(review.current, labels.top, bottom, COLORS.accent);
  if (!("span" in mode)) return;
  const { span } = mode;
  if (mode.name === "prediction") {
    drawOutline(span, predictions.top, bottom, COLORS.text);
  } else if ("label" in span) {
    if (mode.name === "dragging") fillSpan(span, labels, `${getClassColor(span.label)}b0`);
    drawOutline(span, labels.top, labels.top + labels.height, COLORS.text);
  } else {
    fillSpan(span, { top: labels.top, height: bottom - labels.top }, "#ffffff26");
    drawOutline(span, labels.top, bottom, COLORS.text);
  }
}

export function drawTimeline() {
  const { view, mode, time, status } = state;
  canvas.width = getWidth() * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "12px system-ui, sans-serif";
  context.textBaseline = "middle";
  drawOverview();
  drawRuler();
  for (const lane of [LANES.labels, LANES.predictions, LANES.confidence]) fillSpan(view, lane, COLORS.lane);
  drawUnreviewedStripes(LANES.labels);
  drawSpans(getVisibleLabels(), LANES.labels);
  if (!getVisibleLabels().length && ["idle", "clip"].includes(mode.name))
    drawMessage(
      LANES.labels,
      isSegmentation()
        ? "Hatched time is unreviewed. It is never taken for background."
        : "This clip has no label yet.",
    );
  for (const { label, start } of getOpenMarks()) {
    fillSpan({ start: Math.min(start, time), end: Math.max(start, time) }, LANES.labels, `${getClassColor(label)}b0`);
  }
  const predictions = getVisiblePredictions();
  drawSpans(predictions, LANES.predictions);
  if (predictions.length) drawConfidence(predictions);
  drawSelection();
  if (isBlind()) drawMessage(LANES.confidence, "Predictions and labels are hidden during a blind check.");
  else if (!predictions.length)
    drawMessage(LANES.predictions, status?.model_message || (status?.is_training ? "Preparing the model…" : ""));
}

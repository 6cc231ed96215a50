// Pointer input on the timeline. Background is never selected: a click on it only moves the playhead.

import { formatPercent, formatSpan } from "../format.js";
import { moveLabel } from "../interaction/edits.js";
import { selectRange } from "../interaction/shared-bindings.js";
import { seekTo } from "../player/player.js";
import { isSameLabel } from "../spans.js";
import {
  BACKGROUND,
  getVisibleLabels,
  getVisiblePredictions,
  isBlind,
  isSegmentation,
  resetMode,
  state,
  updateState,
} from "../state.js";
import { canvas, convertToTime, convertToX, LANES, layOutSpans, setView, zoomView } from "./viewport.js";

/** @typedef {{onMove: (event: PointerEvent) => void, onRelease?: () => void, onClick?: () => void}} Gesture */

const EDGE_PIXELS = 5;
const MIN_DRAG_PIXELS = 4;
/** @type {(Gesture & {originX: number, hasMoved: boolean}) | null} */
let gesture = null;

/** @param {MouseEvent} event */
const getPointerTime = (event) => Math.min(Math.max(convertToTime(event.offsetX), state.item.start), state.item.end);

/** @param {MouseEvent} event */
const isOnModelLanes = (event) => event.offsetY >= LANES.predictions.top;

/**
 * Returns the label or prediction under the pointer, other than background.
 * @param {MouseEvent} event
 */
function findSpan(event) {
  const { offsetX: x, offsetY: y } = event;
  const boxes = isOnModelLanes(event)
    ? layOutSpans(getVisiblePredictions(), LANES.predictions)
    : layOutSpans(getVisibleLabels(), LANES.labels);
  const row = boxes.filter(({ span, top, height }) => span.label !== BACKGROUND && y >= top && y < top + height);
  /** @param {number} margin */
  const findBox = (margin) =>
    row.findLast(({ span }) => x >= convertToX(span.start) - margin && x <= convertToX(span.end) + margin);
  return (findBox(0) ?? findBox(1))?.span;
}

/**
 * Returns the selected label, and the part of it that a drag from here would move, if any.
 * @param {MouseEvent} event
 */
function findHandle(event) {
  const { mode } = state;
  if ((mode.name !== "label" && mode.name !== "adjusting") || isOnModelLanes(event)) return null;
  const { span } = mode;
  const left = event.offsetX - convertToX(span.start);
  const right = convertToX(span.end) - event.offsetX;
  if (Math.min(left, right) < -EDGE_PIXELS) return null;
  if (event.shiftKey) return { span, part: "body" };
  return Math.min(left, right) < EDGE_PIXELS ? { span, part: left < right ? "start" : "end" } : null;
}

/**
 * Returns a gesture that previews the span that `getSpan` gives. Esc cancels it by leaving the mode.
 * @param {(time: number) => Span} getSpan
 * @param {(span: Span) => unknown} finish
 * @returns {Gesture}
 */
function createDrag(getSpan, finish) {
  let hasStarted = false;
  return {
    onMove(event) {
      if (hasStarted && state.mode.name !== "dragging") return;
      hasStarted = true;
      const time = getPointerTime(event);
      updateState({ mode: { name: "dragging", span: getSpan(time) }, isPlaying: false });
      seekTo(time);
    },
    onRelease() {
      if (state.mode.name !== "dragging") return;
      const { start, end } = state.mode.span;
      resetMode();
      if (start < end) finish({ start, end });
    },
  };
}

/**
 * @param {{span: LabelledSpan, part: string}} handle
 * @param {number} originTime
 */
function createLabelDrag({ span, part }, originTime) {
  /** @param {number} time */
  const getSpan = (time) => {
    if (part === "start") return { ...span, start: Math.min(time, span.end) };
    if (part === "end") return { ...span, end: Math.max(time, span.start) };
    const offset = Math.min(Math.max(time - originTime, -span.start), state.item.end - span.end);
    return { ...span, start: span.start + offset, end: span.end + offset };
  };
  return createDrag(getSpan, (changed) => moveLabel(span, changed));
}

/**
 * @param {PointerEvent} event
 * @returns {Gesture}
 */
function createGesture(event) {
  if (event.offsetY < LANES.ruler.top) {
    const duration = state.view.end - state.view.start;
    const onMove = (/** @type {PointerEvent} */ { offsetX }) =>
      setView(convertToTime(offsetX, state.item) - duration / 2, duration);
    onMove(event);
    seekTo(convertToTime(event.offsetX, state.item));
    return { onMove };
  }
  const originTime = getPointerTime(event);
  const handle = findHandle(event);
  const span = findSpan(event);
  seekTo(originTime);
  if (event.offsetY < LANES.labels.top || !isSegmentation() || ["marking", "waiting"].includes(state.mode.name)) {
    return { onMove: (move) => seekTo(getPointerTime(move)) };
  }
  const isCorrection = isOnModelLanes(event) && !isBlind();
  const onClick = () => {
    if (state.mode.name === "marking") return;
    if (!span || state.isPlaying || isBlind() || (isCorrection && state.review)) return resetMode();
    const isStale = !isCorrection && !state.item.labels.some((other) => isSameLabel(span, other));
    if (!isStale) updateState({ mode: isCorrection ? { name: "prediction", span } : { name: "label", span } });
  };
  if (handle) return { ...createLabelDrag(handle, originTime), onClick };
  const drag = createDrag(
    (time) => ({ start: Math.min(originTime, time), end: Math.max(originTime, time) }),
    (range) => (isCorrection ? updateState({ mode: { name: "prediction", span: range } }) : selectRange(range)),
  );
  return { ...drag, onClick };
}

/** @param {PointerEvent} event */
function showHoverFeedback(event) {
  const isOnLanes = event.offsetY >= LANES.labels.top;
  const handle = isOnLanes ? findHandle(event) : null;
  const defaultCursor = isSegmentation() && isOnLanes ? "crosshair" : "pointer";
  canvas.style.cursor = handle ? (handle.part === "body" ? "grab" : "ew-resize") : defaultCursor;
  const span = findSpan(event);
  const details = span?.confidence === undefined ? span?.source || "imported" : formatPercent(span.confidence);
  canvas.title = span ? `${span.label}, ${formatSpan(span)} (${details})` : "";
}

/** @param {WheelEvent} event */
function handleWheel(event) {
  event.preventDefault();
  const { start, end } = state.view;
  if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
    setView(convertToTime(event.deltaX || event.deltaY), end - start);
  } else {
    zoomView(Math.exp(event.deltaY / 300), getPointerTime(event));
  }
}

export const isPointerDown = () => gesture !== null;

export function initializePointer() {
  canvas.onpointerdown = (event) => {
    if (event.button !== 0 || !state.item) return;
    canvas.setPointerCapture(event.pointerId);
    gesture = { ...createGesture(event), originX: event.offsetX, hasMoved: false };
  };
  canvas.onpointermove = (event) => {
    if (!gesture) return state.item && showHoverFeedback(event);
    gesture.hasMoved ||= Math.abs(event.offsetX - gesture.originX) >= MIN_DRAG_PIXELS;
    if (gesture.hasMoved) gesture.onMove(event);
  };
  canvas.onpointerup = () => {
    const finish = gesture?.hasMoved ? gesture.onRelease : gesture?.onClick;
    gesture = null;
    finish?.();
  };
  canvas.onpointercancel = () => {
    gesture = null;
    if (state.mode.name === "dragging") resetMode();
  };
  canvas.addEventListener("wheel", handleWheel, { passive: false });
}

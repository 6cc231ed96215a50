// Pointer input on the timeline, and the scheduling of its redraws.

import { getElement } from "../dom.js";
import { formatPercent, formatSpan } from "../format.js";
import { changeInterval } from "../labelling.js";
import { seekTo } from "../player/player.js";
import { BACKGROUND, getVisiblePredictions, isSegmentation, state, subscribe, updateState } from "../state.js";
import { drawTimeline } from "./drawing.js";
import { LANES, canvas, convertToTime, convertToX, getWidth, layOutSpans, measureWidth, setView, zoomView } from "./viewport.js";

const EDGE_PIXELS = 5;
const MIN_DRAG_PIXELS = 4;
const MIN_INTERVAL_SECONDS = 0.01;
let drag = null; // {onMove, onRelease, originX, hasMoved}
let isDrawScheduled = false;

const clampTime = (time) => Math.min(Math.max(time, state.item.start), state.item.end);
const getPointerTime = (event) => clampTime(convertToTime(event.offsetX));

/** Returns the label or prediction under the pointer, and which of its edges is near, if any. */
function findTarget({ offsetX: x, offsetY: y }) {
  const kind = y < LANES.predictions.top ? "label" : "prediction";
  const boxes = kind === "label" ? layOutSpans(state.item.labels, LANES.labels) : layOutSpans(getVisiblePredictions(), LANES.predictions);
  const findBox = (margin, isBackground) =>
    boxes.findLast(({ span, top, height }) => {
      const isNear = x >= convertToX(span.start) - margin && x <= convertToX(span.end) + margin;
      return isNear && y >= top && y < top + height && (span.label === BACKGROUND) === isBackground;
    });
  // At a boundary, the event is meant and not the background beside it.
  const box = findBox(0, false) ?? findBox(EDGE_PIXELS, false) ?? findBox(1, true);
  if (!box) return null;
  const [left, right] = [convertToX(box.span.start), convertToX(box.span.end)];
  const margin = Math.min(EDGE_PIXELS, (right - left) / 3);
  const edge = x < left + margin ? "start" : x > right - margin ? "end" : null;
  return { selection: { ...box.span, kind }, edge };
}

/** Only a selected label is moved or resized: any other drag selects a range. */
function isEditable(target) {
  if (!isSegmentation() || target?.selection.kind !== "label") return false;
  const { selection } = target;
  const selected = state.selection;
  return selected?.kind === "label" && selected.start === selection.start && selected.label === selection.label;
}

function createEditDrag({ selection, edge }, originTime) {
  const onMove = (event) => {
    const time = getPointerTime(event);
    let { start, end } = selection;
    if (edge === "start") start = Math.min(time, end - MIN_INTERVAL_SECONDS);
    else if (edge === "end") end = Math.max(time, start + MIN_INTERVAL_SECONDS);
    else [start, end] = [start, end].map((value) => value + Math.min(Math.max(time - originTime, -start), state.item.end - end));
    updateState({ selection: { ...selection, start, end, isDragged: true } });
    seekTo(edge === "end" ? end : start);
  };
  return { onMove, onRelease: () => changeInterval(selection, state.selection) };
}

function createDrag(event) {
  const originTime = getPointerTime(event);
  if (event.offsetY < LANES.ruler.top) {
    const duration = state.view.end - state.view.start;
    const onMove = ({ offsetX }) => setView(convertToTime(offsetX, state.item) - duration / 2, duration);
    onMove(event);
    seekTo(convertToTime(event.offsetX, state.item));
    return { onMove };
  }
  seekTo(originTime);
  if (event.offsetY < LANES.labels.top || !isSegmentation()) return { onMove: (move) => seekTo(getPointerTime(move)) };
  const target = findTarget(event);
  if (isEditable(target)) {
    return { ...createEditDrag(target, originTime), onClick: () => updateState({ selection: target.selection }) };
  }
  const onMove = (move) => {
    const time = getPointerTime(move);
    updateState({ selection: { kind: "range", start: Math.min(originTime, time), end: Math.max(originTime, time) } });
    seekTo(time);
  };
  return { onMove, onClick: () => updateState({ selection: target?.selection ?? null }) };
}

function showHoverFeedback(event) {
  const target = event.offsetY >= LANES.labels.top ? findTarget(event) : null;
  const defaultCursor = isSegmentation() && event.offsetY >= LANES.labels.top ? "crosshair" : "pointer";
  canvas.style.cursor = isEditable(target) ? (target.edge ? "ew-resize" : "grab") : defaultCursor;
  const span = target?.selection;
  canvas.title = span ? `${span.label}, ${formatSpan(span)} (${span.confidence === undefined ? span.source || "imported" : formatPercent(span.confidence)})` : "";
}

function handleWheel(event) {
  event.preventDefault();
  const { start, end } = state.view;
  if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
    setView(convertToTime(event.deltaX || event.deltaY), end - start);
  } else {
    zoomView(Math.exp(event.deltaY / 300), getPointerTime(event));
  }
}

function scheduleDraw() {
  if (isDrawScheduled || !state.item) return;
  isDrawScheduled = true;
  requestAnimationFrame(() => {
    isDrawScheduled = false;
    drawTimeline();
    getElement("playhead").style.translate = `${convertToX(state.time)}px`;
  });
}

function followPlayhead() {
  const { time, view } = state;
  if (!drag && (time < view.start || time > view.end)) setView(time - 0.1 * (view.end - view.start), view.end - view.start);
  scheduleDraw();
}

export function initializeTimeline() {
  canvas.onpointerdown = (event) => {
    if (event.button !== 0 || !state.item) return;
    canvas.setPointerCapture(event.pointerId);
    drag = { ...createDrag(event), originX: event.offsetX };
  };
  canvas.onpointermove = (event) => {
    if (!drag) return state.item && showHoverFeedback(event);
    drag.hasMoved ||= Math.abs(event.offsetX - drag.originX) >= MIN_DRAG_PIXELS;
    if (drag.hasMoved) drag.onMove(event);
  };
  canvas.onpointerup = () => {
    (drag?.hasMoved ? drag.onRelease : drag?.onClick)?.();
    drag = null;
  };
  canvas.onpointercancel = () => (drag = null);
  canvas.addEventListener("wheel", handleWheel, { passive: false });
  getElement("zoom-in").onclick = () => zoomView(0.5);
  getElement("zoom-out").onclick = () => zoomView(2);
  getElement("zoom-fit").onclick = () => setView(0, Infinity);
  new ResizeObserver(() => {
    if (getWidth() !== measureWidth()) scheduleDraw();
  }).observe(canvas);
  subscribe(["project", "item", "status", "view", "selection", "openMarks", "review"], scheduleDraw);
  subscribe(["time"], followPlayhead);
}

// The timeline's zoom buttons, and the scheduling of its redraws.

import { getElement } from "../dom.js";
import { state, subscribe } from "../state.js";
import { drawTimeline } from "./drawing.js";
import { initializePointer, isPointerDown } from "./pointer.js";
import { canvas, convertToX, getWidth, measureWidth, setView, zoomView } from "./viewport.js";

let isDrawScheduled = false;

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
  const duration = view.end - view.start;
  if (!isPointerDown() && (time < view.start || time > view.end)) setView(time - 0.1 * duration, duration);
  scheduleDraw();
}

export function initializeTimeline() {
  initializePointer();
  getElement("zoom-in").onclick = () => zoomView(0.5);
  getElement("zoom-out").onclick = () => zoomView(2);
  getElement("zoom-fit").onclick = () => setView(0, Infinity);
  new ResizeObserver(() => {
    if (getWidth() !== measureWidth()) scheduleDraw();
  }).observe(canvas);
  subscribe(["project", "item", "status", "view", "mode", "review", "answers", "played"], scheduleDraw);
  subscribe(["time"], followPlayhead);
}

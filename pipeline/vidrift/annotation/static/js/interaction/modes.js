// The interaction's state machine: the keys of each mode. The keyboard, the footer's hints and the
// review card's buttons all read it, so a key does only what the page says.

import { getInput, showToast } from "../dom.js";
import { changeSpeed, isAtEnd, seekTo, stepFrame, togglePlayback } from "../player/player.js";
import { isSameLabel } from "../spans.js";
import { isBlind, resetMode, state, subscribe, updateState } from "../state.js";
import { zoomView } from "../timeline/viewport.js";
import { endMarks, openItem } from "./edits.js";
import { bindClip, bindIdle, bindLabel, bindMarking, bindPrediction, bindRange } from "./labelling-modes.js";
import { bindDispute, bindDraw, bindDrawRange, bindSuggestion, END_CHECK, LEAVE_QUEUE } from "./queue-modes.js";
import { undoEdit } from "./review.js";

/** @returns {Binding[]} */
function bindMode() {
  const { mode, review } = state;
  switch (mode.name) {
    case "idle":
      return bindIdle();
    case "clip":
      return bindClip();
    case "marking":
      return bindMarking();
    case "range":
      return bindRange(mode.span);
    case "prediction":
      return bindPrediction(mode.span);
    case "label":
    case "adjusting":
      return bindLabel(mode.span, mode.name === "adjusting");
    case "dragging":
      return [{ key: "Escape", hint: "cancel", run: resetMode }];
  }
  if (!review?.current || mode.name === "waiting") return [isBlind() ? END_CHECK : LEAVE_QUEUE];
  switch (mode.name) {
    case "suggestion":
      return bindSuggestion(review, review.current);
    case "dispute":
      return bindDispute(review.current);
    case "draw":
      return bindDraw(review.current);
    case "drawRange":
      return bindDrawRange(mode.span, review.current);
  }
}

/** @type {Binding[]} */
const COMMON_BINDINGS = [
  { key: " ", hint: "play", run: togglePlayback },
  { key: "ArrowLeft", hint: "frame", run: () => stepFrame(-1) },
  { key: "ArrowRight", hint: "frame", run: () => stepFrame(1) },
  { key: "Shift+ArrowLeft", run: () => seekTo(state.time - 1) },
  { key: "Shift+ArrowRight", run: () => seekTo(state.time + 1) },
  { key: "<", run: () => changeSpeed(-1) },
  { key: ">", run: () => changeSpeed(1) },
  { key: "+", run: () => zoomView(0.5) },
  { key: "-", run: () => zoomView(2) },
  { key: "c", run: () => getInput("class-name").focus() },
  { key: "ArrowUp", run: () => openAdjacentItem(-1) },
  { key: "ArrowDown", run: () => openAdjacentItem(1) },
  { key: "Control+z", run: () => undoEdit("undo") },
  { key: "Control+y", run: () => state.mode.name !== "marking" && undoEdit("redo") },
];

/** @param {number} offset */
function openAdjacentItem(offset) {
  return isBlind() ? showToast("End the blind check with Esc first.") : openItem(state.item.index + offset);
}

/** Returns the keys that apply now. Of two with the same key, the first applies. */
export function getBindings() {
  return state.mode.name === "dragging" ? bindMode() : [...bindMode(), ...COMMON_BINDINGS];
}

/** Makes the transitions that no key causes. */
export function initializeModes() {
  subscribe(["isPlaying"], () => {
    if (state.isPlaying && ["label", "adjusting", "prediction"].includes(state.mode.name)) resetMode();
    if (isAtEnd()) endMarks();
  });
  subscribe(["time"], () => {
    const { mode } = state;
    if (mode.name === "prediction") resetMode();
    if (mode.name === "label") updateState({ mode: { name: "adjusting", span: mode.span } });
  });
  subscribe(["item"], () => {
    const { mode, item } = state;
    const isSelected = mode.name === "label" || mode.name === "adjusting";
    if (isSelected && !item.labels.some((span) => isSameLabel(span, mode.span))) resetMode();
  });
  addEventListener("beforeunload", (event) => {
    if (state.isConnected && (state.mode.name === "marking" || state.pendingCommandCount)) event.preventDefault();
  });
}

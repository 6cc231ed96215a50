// The controls below the video, and the caption over it.

import { createElement, getElement, getSelect, replaceContent } from "../dom.js";
import { createChip, formatTime } from "../format.js";
import { containsTime } from "../spans.js";
import { getOpenMarks, getVisibleLabels, getVisiblePredictions, state, subscribe, updateState } from "../state.js";
import { SPEEDS, stepFrame, togglePlayback } from "./player.js";

function renderCaption() {
  const { item, time } = state;
  const containsPlayhead = (/** @type {Span} */ span) => containsTime(span, time);
  const marks = getOpenMarks();
  const labels = marks.length ? marks : getVisibleLabels().filter(containsPlayhead);
  const chips = [...labels, ...getVisiblePredictions().filter(containsPlayhead)].map(createChip);
  replaceContent(getElement("current-labels"), ...chips);
  replaceContent(getElement("item-name"), item.name);
  replaceContent(getElement("current-time"), formatTime(time, 3));
  replaceContent(getElement("duration"), `/ ${formatTime(item.end)}`);
}

export function initializeTransport() {
  const speedSelect = getSelect("speed");
  speedSelect.append(
    ...SPEEDS.map((speed) => createElement("option", { value: String(speed), selected: speed === 1 }, `${speed}×`)),
  );
  speedSelect.onchange = () => updateState({ speed: Number(speedSelect.value) });
  getElement("play").onclick = togglePlayback;
  getElement("step-back").onclick = () => stepFrame(-1);
  getElement("step-forward").onclick = () => stepFrame(1);
  subscribe(["speed"], () => Object.assign(speedSelect, { value: state.speed }));
  subscribe(["isPlaying"], () => getElement("play").setAttribute("aria-pressed", String(state.isPlaying)));
  subscribe(["item", "time", "mode", "review", "answers", "project"], renderCaption);
}

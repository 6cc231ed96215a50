// The controls below the video, and the caption over it.

import { createElement, getElement, replaceContent } from "../dom.js";
import { createChip, formatTime } from "../format.js";
import { getVisiblePredictions, state, subscribe, updateState } from "../state.js";
import { SPEEDS, stepFrame, togglePlayback } from "./player.js";

function renderCaption() {
  const { item, time, openMarks } = state;
  const containsPlayhead = (span) => span.start <= time && time < span.end;
  const marks = [...openMarks.keys()].map((label) => ({ label }));
  const labels = marks.length ? marks : item.labels.filter(containsPlayhead);
  const chips = [...labels, ...getVisiblePredictions().filter(containsPlayhead)].map(createChip);
  replaceContent(getElement("current-labels"), ...chips);
  replaceContent(getElement("item-name"), item.name);
  replaceContent(getElement("current-time"), formatTime(time, 3));
  replaceContent(getElement("duration"), `/ ${formatTime(item.end)}`);
}

export function initializeTransport() {
  const speedSelect = getElement("speed");
  speedSelect.append(...SPEEDS.map((speed) => createElement("option", { value: speed, selected: speed === 1 }, `${speed}×`)));
  speedSelect.onchange = () => updateState({ speed: Number(speedSelect.value) });
  getElement("play").onclick = togglePlayback;
  getElement("step-back").onclick = () => stepFrame(-1);
  getElement("step-forward").onclick = () => stepFrame(1);
  subscribe(["speed"], () => (speedSelect.value = state.speed));
  subscribe(["isPlaying"], () => (getElement("play").ariaPressed = state.isPlaying));
  subscribe(["item", "time", "openMarks", "review"], renderCaption);
}

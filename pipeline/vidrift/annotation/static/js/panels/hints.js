// The footer, which lists the keys that apply to the current selection.

import { createElement, createKey, getElement, replaceContent } from "../dom.js";
import { formatSpan } from "../format.js";
import { isAuditing, isSegmentation, state, subscribe } from "../state.js";

function getHints() {
  const { selection, openMarks, project } = state;
  const classKeys = project.classes.slice(0, 3).map(({ key }) => key.toUpperCase());
  const withClassKeys = (text) => (classKeys.length ? [classKeys, text] : [["C"], "add a class"]);
  const playback = [[["Space"], "play"], [["←", "→"], "frame"]];
  if (openMarks.size) return [withClassKeys("end the interval, or start another"), [["Esc"], "discard it"], ...playback];
  const accept = [["Enter"], isAuditing() ? "done" : "accept"];
  switch (selection?.kind) {
    case "suggestion":
      return [withClassKeys("label"), accept, [["S"], "skip"], ...playback, [["Esc"], "leave the queue"]];
    case "label":
      return [withClassKeys("relabel"), [["[", "]"], "start, end here"], [["Delete"], "delete"], [["E"], "find similar"], [["Esc"], "deselect"]];
    case "range":
    case "prediction":
      return [withClassKeys("label"), [["0"], "background"], accept, [["R"], "mark reviewed"], [["E"], "find similar"], [["Esc"], "deselect"]];
  }
  return isSegmentation()
    ? [...playback, withClassKeys("start or end an interval"), [["R"], "mark played time reviewed"], accept, [["Drag"], "select"]]
    : [withClassKeys("label"), accept, [["↑", "↓"], "other clip"], [["Delete"], "remove the label"], ...playback];
}

function renderHints() {
  const span = state.selection && isSegmentation() && createElement("b", {}, formatSpan(state.selection));
  replaceContent(getElement("hints"), span, ...getHints().map(([keys, text]) => createElement("span", {}, ...keys.map(createKey), ` ${text}`)));
}

export function initializeHints() {
  subscribe(["project", "selection", "openMarks", "review"], renderHints);
}

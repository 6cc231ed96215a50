// The dialog that lists all keys.

import { createElement, createKey, getDialog, getElement } from "../dom.js";

/** @type {Record<string, [string[], string][]>} */
const REFERENCE = {
  Watch: [
    [["Space"], "Play or pause"],
    [["←", "→"], "One frame back or forward; with Shift, one second"],
    [["<", ">"], "Slower or faster"],
    [["↑", "↓"], "Previous or next video"],
    [["+", "−"], "Zoom the timeline; or scroll over it"],
  ],
  Label: [
    [["1", "2", "…"], "Start or end an interval, or label the selection or the clip"],
    [["0"], "The same for background"],
    [["R"], "The gaps in the played time or the selection become background"],
    [["[", "]"], "Start or end the selection at the playhead"],
    [[",", "."], "Select the previous or next label"],
    [["S"], "Split the selected label at the playhead"],
    [["Delete"], "Return the selection to unreviewed"],
    [["Ctrl", "Z"], "Undo; with Shift, redo"],
    [["C"], "Add classes"],
  ],
  Review: [
    [["Enter"], "Save what the footer names"],
    [["S"], "Skip the suggestion"],
    [["E"], "Search for more like this"],
    [["Esc"], "Cancel, deselect or leave the queue"],
    [["Shift", "S"], "Suggestions"],
    [["Shift", "M"], "More of a class"],
    [["/"], "Search"],
    [["Shift", "D"], "Doubtful labels"],
    [["Shift", "R"], "Run's mistakes"],
    [["Shift", "B"], "Start or end a blind check"],
    [["Shift", "H"], "History"],
    [["Ctrl", "S"], "Save run and totals"],
  ],
  "Mouse, on the timeline": [
    [["Click"], "Go there. While paused, also select a label or a prediction"],
    [["Drag"], "Select a range, or resize the selected label by its edge"],
    [["Shift", "Drag"], "Move the selected label"],
  ],
};

export function initializeKeysDialog() {
  getElement("show-keys").onclick = () => getDialog("keys-dialog").showModal();
  for (const [title, rows] of Object.entries(REFERENCE)) {
    const entries = rows.flatMap(([keys, text]) => [
      createElement("dt", {}, ...keys.map(createKey)),
      createElement("dd", {}, text),
    ]);
    getElement("key-reference").append(
      createElement("section", {}, createElement("h3", {}, title), createElement("dl", {}, ...entries)),
    );
  }
}

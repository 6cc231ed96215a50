// Lists every version of the labels, and restores one.

import { fetchJson } from "../api.js";
import { createElement, getButton, getDialog, getElement } from "../dom.js";
import { endMarks } from "../interaction/edits.js";
import { stopReview } from "../interaction/review.js";
import { sendCommand, waitForCommands } from "../sync.js";

let oldestId = 0;

/** @param {Revision} revision */
function createRow({ id, created, description, name }) {
  const onclick = () => {
    getDialog("history-dialog").close();
    stopReview();
    sendCommand("restore", { revision: id });
  };
  const button = createElement("button", { onclick, ariaLabel: `Restore version ${id}` }, "Restore");
  const cells = [String(id), created, description, name, button];
  return createElement("tr", {}, ...cells.map((content) => createElement("td", {}, content)));
}

async function appendOlderRows() {
  /** @type {Revision[]} */
  const revisions = await fetchJson("history", { before: oldestId });
  oldestId = revisions.at(-1)?.id ?? 0;
  getElement("history-rows").append(...revisions.map(createRow));
  getButton("older-history").hidden = oldestId <= 1;
}

async function showHistory() {
  endMarks();
  oldestId = Number.MAX_SAFE_INTEGER;
  getElement("history-rows").replaceChildren();
  getDialog("history-dialog").showModal();
  await waitForCommands();
  await appendOlderRows();
}

export function initializeHistoryDialog() {
  getElement("show-history").onclick = showHistory;
  getElement("older-history").onclick = appendOlderRows;
}

// The list of recordings or clips.

import { fetchJson } from "../api.js";
import { createElement, getElement, getInput, replaceContent } from "../dom.js";
import { formatPercent, formatTime, getClassColor } from "../format.js";
import { openItem } from "../interaction/edits.js";
import { isBlind, isSegmentation, state, subscribe } from "../state.js";

const MAX_NAME_LENGTH = 19;
let renderedRequest = "";

/**
 * Keeps the end of a long file name, which usually distinguishes it.
 * @param {string} path
 */
function shortenName(path) {
  const characters = [...path.slice(path.lastIndexOf("/") + 1)];
  return characters.length > MAX_NAME_LENGTH
    ? `…${characters.slice(1 - MAX_NAME_LENGTH).join("")}`
    : characters.join("");
}

/** @param {ItemSummary} summary */
function createItemRow({ index, name, seconds, reviewed, labels }) {
  const indicator = isSegmentation()
    ? createElement("progress", { value: reviewed })
    : createElement("span", { className: "swatch", color: labels.length ? getClassColor(labels[0]) : "" });
  const title = `${name}: ${isSegmentation() ? `${formatPercent(reviewed)} reviewed` : labels.join(", ") || "unlabelled"}`;
  return createElement(
    "li",
    { ariaCurrent: String(index === state.item.index) },
    createElement(
      "button",
      // The arrow keys move through the list, so Tab passes it in one step.
      { title, tabIndex: index === state.item.index ? 0 : -1, value: String(index), onclick: () => openItem(index) },
      indicator,
      createElement("span", { className: "truncated" }, shortenName(name)),
      createElement("small", {}, formatTime(seconds)),
    ),
  );
}

async function renderItems() {
  const { project, item } = state;
  getElement("item-panel").hidden = isBlind();
  if (isBlind()) {
    renderedRequest = "";
    return getElement("item-list").replaceChildren();
  }
  const query = getInput("item-filter").value;
  const request = JSON.stringify([query, item.index, item.label_version]);
  if (request === renderedRequest) return;
  renderedRequest = request;
  const { items, match_count } = await fetchJson("items", { query, item: item.index }).catch(() => ({}));
  if (request !== renderedRequest || !items) return;
  const notes = [
    !items.length && "No video matches.",
    items.length < match_count && `${items.length} of ${match_count.toLocaleString("en")} are listed.`,
    project.failed_count && `${project.failed_count} could not be read: see the terminal.`,
  ];
  const list = getElement("item-list");
  replaceContent(
    list,
    ...items.map(createItemRow),
    ...notes.map((note) => note && createElement("li", { className: "muted note" }, note)),
  );
  list.querySelector('[aria-current="true"]')?.scrollIntoView({ block: "nearest" });
  getElement("item-heading").textContent =
    `${isSegmentation() ? "Recordings" : "Clips"} · ${project.item_count.toLocaleString("en")}`;
}

export function initializeItemList() {
  getElement("item-filter").oninput = renderItems;
  subscribe(["item", "project"], renderItems);
}

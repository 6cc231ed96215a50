// The footer: the last edit, and the keys of the current mode.

import { createElement, createKey, getElement, replaceContent } from "../dom.js";
import { formatKey, formatSpan } from "../format.js";
import { getBindings } from "../interaction/modes.js";
import { isSegmentation, state, subscribe } from "../state.js";

/** Returns the keys by hint. */
function groupKeys() {
  if (state.isTyping)
    return new Map([
      ["submit", ["Enter"]],
      ["stop typing, to use the keys", ["Esc"]],
    ]);
  const classKeys = state.project.classes.slice(0, 3).map(({ key }) => formatKey(key));
  /** @type {Map<string, string[]>} */
  const groups = new Map(classKeys.length ? [] : [["add a class", ["C"]]]);
  for (const { key, hint } of getBindings()) {
    const keys = key === "class" ? classKeys : [formatKey(key)];
    if (hint && keys.length) groups.set(hint, [...(groups.get(hint) ?? []), ...keys]);
  }
  return groups;
}

function renderHints() {
  const { mode, review } = state;
  const span = "span" in mode ? mode.span : review?.current;
  const footer = getElement("hints");
  footer.dataset.mode = mode.name;
  replaceContent(
    footer,
    span && isSegmentation() && createElement("b", {}, formatSpan(span)),
    ...[...groupKeys()].map(([hint, keys]) => createElement("span", {}, ...keys.map(createKey), ` ${hint}`)),
  );
}

export function initializeHints() {
  subscribe(["project", "item", "mode", "review", "answers", "played", "time", "isTyping"], renderHints);
  subscribe(["lastEdit"], () =>
    Object.assign(getElement("last-edit"), { textContent: state.lastEdit, title: state.lastEdit }),
  );
}

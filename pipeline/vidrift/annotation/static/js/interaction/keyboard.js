// Passes keys to the current mode, one at a time.

import { releaseFocus, showToast } from "../dom.js";
import { getDisplayedTime } from "../player/player.js";
import { BACKGROUND, isSegmentation, state, updateState } from "../state.js";
import { waitForCommands } from "../sync.js";
import { getBindings } from "./modes.js";

/** @type {Record<string, string>} */
const ALIASES = { "=": "+", Backspace: "Delete", "Control+Shift+z": "Control+y" };
/** @type {Promise<unknown>} */
let keyQueue = Promise.resolve();
let pendingKeyCount = 0;

/**
 * Returns a name such as "s", "Shift+s" or "Control+z". Shift is omitted where it types the character.
 * @param {KeyboardEvent} event
 */
function getKeyName(event) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const hasControl = (event.ctrlKey || event.metaKey) && !event.altKey;
  const hasShift = event.shiftKey && /^([a-z]|Arrow.*)$/.test(key);
  const hasAlt = event.altKey && !"[]".includes(key); // many layouts type brackets with Alt
  const name = `${hasControl ? "Control+" : ""}${hasAlt ? "Alt+" : ""}${hasShift ? "Shift+" : ""}${key}`;
  return ALIASES[name] ?? name;
}

/** Returns the classes that have a key or a button. A clip is background only if it can have several classes. */
export function listClassKeys() {
  const hasBackground = isSegmentation() || state.project.allows_overlap;
  return [...state.project.classes, ...(hasBackground ? [{ name: BACKGROUND, key: "0" }] : [])];
}

/**
 * Runs the current mode's binding of `key`, after all earlier keys.
 * @param {string} key
 * @param {{label?: string, timeStamp?: number}} options `label` is given for a class without a key.
 */
export function pressKey(key, { label, timeStamp } = {}) {
  const playingTime = state.isPlaying && !pendingKeyCount ? getDisplayedTime(timeStamp) : null;
  const findClass = () => listClassKeys().find((item) => item.key === key)?.name;
  const runBinding = async () => {
    if (/^\d$/.test(key) && !findClass()) await waitForCommands(); // the class may be on its way
    const name = label ?? findClass();
    if (/^\d$/.test(key) && !name) return showToast(`No class has the key ${key}. Press C to add one.`);
    const binding = getBindings().find((item) => item.key === (name ? "class" : key));
    await binding?.run({ time: playingTime ?? getDisplayedTime(), label: name ?? "" });
  };
  pendingKeyCount++;
  keyQueue = keyQueue
    .then(runBinding)
    .catch(reportError)
    .finally(() => pendingKeyCount--);
}

export const waitForKeys = () => keyQueue;

/** @param {KeyboardEvent} event */
function handleKey(event) {
  const { target } = event;
  if (!state.item || !state.isConnected || document.querySelector("dialog[open]")) return;
  if (!(target instanceof Element)) return;
  if (target.matches("input:not([type=checkbox]), select")) {
    if (event.key === "Escape") releaseFocus();
    return;
  }
  if (target.matches("button, input") && [" ", "Enter"].includes(event.key)) return;
  const key = getKeyName(event);
  const button = document.querySelector(`button[data-key="${CSS.escape(key)}"]:not([hidden])`);
  const isBound =
    /^[a-z\d]$/.test(key) || ["Enter", "Delete"].includes(key) || getBindings().some((item) => item.key === key);
  if (!button && !isBound && !"[],.".includes(key)) return;
  event.preventDefault();
  if (event.repeat && (pendingKeyCount || !key.includes("Arrow"))) return;
  if (button instanceof HTMLElement) button.click();
  else pressKey(key, { timeStamp: event.timeStamp });
}

export function initializeKeyboard() {
  document.addEventListener("keydown", handleKey);
  // After a control was used, Space and Enter must play and save, and not use it again.
  document.addEventListener("click", ({ target }) => {
    if (target instanceof Element && !target.closest("dialog")) target.closest("button")?.blur();
  });
  document.addEventListener("change", ({ target }) => {
    if (target instanceof HTMLElement && target.matches(":is(select, [type=checkbox]):not(dialog *)")) target.blur();
  });
  for (const type of ["focusin", "focusout"]) {
    document.addEventListener(type, ({ target }) => {
      const isField = target instanceof Element && target.matches("input:not([type=checkbox]), select");
      updateState({ isTyping: isField && type === "focusin" });
    });
  }
}

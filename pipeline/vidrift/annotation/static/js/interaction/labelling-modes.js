// The keys of the modes in which the user chooses what to label.

import { showToast } from "../dom.js";
import { formatNames, formatSpan } from "../format.js";
import { seekTo } from "../player/player.js";
import { containsTime, isSameLabel } from "../spans.js";
import { BACKGROUND, getOpenMarks, getVisiblePredictions, resetMode, state, updateState } from "../state.js";
import { waitForCommands } from "../sync.js";
import {
  alignSpan,
  endMarks,
  getOpenPredictions,
  moveLabel,
  openItem,
  sendAccept,
  sendEdit,
  toggleLabel,
  toggleMark,
} from "./edits.js";
import { bindEdges, bindSearch, DESELECT } from "./shared-bindings.js";

const EXAMPLE_SECONDS = 2;

/**
 * Returns a key's action that leaves the selection, and does not wait for the save.
 * @param {(input: KeyInput) => unknown} edit
 */
function editSelection(edit) {
  return (/** @type {KeyInput} */ input) => {
    resetMode();
    edit(input);
  };
}

/**
 * @param {Span} span
 * @param {(predictions: LabelledSpan[]) => unknown} run
 * @returns {Binding[]}
 */
function bindAccept(span, run) {
  const predictions = getOpenPredictions(span);
  if (!predictions.length) return [{ key: "Enter", run: () => showToast("There is no prediction to accept here.") }];
  const hint = `Accept ${formatNames(predictions)}`;
  return [{ key: "Enter", hint, run: () => run(predictions) }];
}

/** @param {number} offset */
async function selectAdjacentLabel(offset) {
  await waitForCommands();
  const { mode, item, time } = state;
  const events = item.labels.filter(({ label }) => label !== BACKGROUND);
  const nearest = offset < 0 ? events.findLast(({ start }) => start <= time) : events.find(({ end }) => end > time);
  const span =
    mode.name === "label" ? events[events.findIndex((other) => isSameLabel(other, mode.span)) + offset] : nearest;
  if (!span) return;
  updateState({ isPlaying: false });
  seekTo(span.start);
  updateState({ mode: { name: "label", span } });
}

/** @type {Binding[]} */
const LABEL_SELECTION = [
  { key: ",", run: () => selectAdjacentLabel(-1) },
  { key: ".", run: () => selectAdjacentLabel(1) },
];

/** @returns {Binding} */
function bindPlayedTime() {
  const { played } = state;
  if (!played) return { key: "r", run: () => showToast("Play a part of the video, or select a range, first.") };
  const run = () => {
    endMarks();
    updateState({ played: null });
    resetMode();
    sendEdit("mark_reviewed", alignSpan(played, "start"));
  };
  return { key: "r", hint: `gaps in ${formatSpan(played, 0)} are background`, run };
}

/** @returns {Binding[]} */
export function bindIdle() {
  const { time, item, view } = state;
  const predicted = getVisiblePredictions().find((span) => containsTime(span, time));
  const accept = bindAccept(predicted ?? { start: time, end: time }, acceptSelection);
  return [
    { key: "class", hint: "start an interval", run: toggleMark },
    bindPlayedTime(),
    ...accept.map((binding) => ({
      ...binding,
      hint: binding.hint && predicted && `${binding.hint} ${formatSpan(predicted, 0)}`,
    })),
    ...bindEdges(view).map((binding) => ({ ...binding, hint: "select" })),
    ...LABEL_SELECTION,
    bindSearch({ start: Math.max(time - EXAMPLE_SECONDS / 2, 0), end: Math.min(time + EXAMPLE_SECONDS / 2, item.end) }),
    { key: "Delete", run: () => showToast("Select a label or a range first.") },
  ];
}

/** @returns {Binding[]} */
export function bindMarking() {
  const names = formatNames(getOpenMarks());
  return [
    { key: "class", hint: `end ${names}, or start another class`, run: toggleMark },
    { key: "Enter", hint: `save ${names}`, run: ({ time }) => endMarks(time) },
    { key: "Escape", hint: "discard", run: resetMode },
    { key: "Control+z", run: resetMode },
    bindPlayedTime(),
  ];
}

/**
 * @param {Span} span
 * @returns {Binding[]}
 */
export function bindRange(span) {
  return [
    {
      key: "class",
      hint: "label this range",
      run: editSelection(({ label }) => sendEdit("set_label", alignSpan(span), { label })),
    },
    { key: "r", hint: "its gaps are background", run: editSelection(() => sendEdit("mark_reviewed", alignSpan(span))) },
    { key: "Delete", hint: "clear", run: editSelection(() => sendEdit("delete_label", alignSpan(span))) },
    ...bindAccept(span, acceptSelection),
    ...bindEdges(span),
    bindSearch(span),
    DESELECT,
  ];
}

/** @param {LabelledSpan[]} predictions */
function acceptSelection(predictions) {
  resetMode();
  sendAccept(predictions);
}

/**
 * @param {Span} span
 * @returns {Binding[]}
 */
export function bindPrediction(span) {
  const run = editSelection(({ label }) => sendEdit("fill_label", span, { label }));
  return [
    { key: "class", hint: "correct the prediction; your labels stay", run },
    ...bindAccept(span, acceptSelection),
    bindPlayedTime(),
    bindSearch(span),
    DESELECT,
  ];
}

/**
 * A class's key relabels the selected label only until the playhead moves.
 * @param {LabelledSpan} span
 * @param {boolean} hasMoved
 * @returns {Binding[]}
 */
export function bindLabel(span, hasMoved) {
  const relabel = editSelection(({ label }) => sendEdit("relabel", span, { old: span, label }));
  const split = editSelection(({ time }) =>
    sendEdit("split_interval", alignSpan({ start: time, end: time }, "start"), { old: span }),
  );
  return [
    hasMoved
      ? { key: "class", hint: "start an interval", run: toggleMark }
      : { key: "class", hint: `replace ${span.label}`, run: relabel },
    ...bindEdges(span, (changed) => moveLabel(span, changed)),
    { key: "s", hint: "split here", run: split },
    {
      key: "Delete",
      hint: `delete ${span.label}`,
      run: editSelection(() => sendEdit("delete_label", span, { label: span.label })),
    },
    { ...bindPlayedTime(), hint: undefined },
    ...LABEL_SELECTION,
    bindSearch(span),
    DESELECT,
  ];
}

/** @returns {Binding[]} */
export function bindClip() {
  const { item, project } = state;
  /** @param {Promise<unknown>} command */
  const continueAfter = (command) => command.then(() => openItem(item.index + 1));
  /** @type {Binding} */
  const classKey = project.allows_overlap
    ? { key: "class", hint: "add or remove a class", run: ({ label }) => toggleLabel(item, label, "set_label") }
    : {
        key: "class",
        hint: item.labels.length ? `replace ${formatNames(item.labels)}` : "label this clip",
        run: ({ label }) => continueAfter(sendEdit("set_label", item, { label })),
      };
  if (!item.labels.length) {
    return [classKey, ...bindAccept(item, (spans) => continueAfter(sendAccept(spans))), bindSearch(item)];
  }
  return [
    classKey,
    { key: "Enter", hint: "next clip", run: () => openItem(item.index + 1) },
    { key: "Delete", hint: `delete ${formatNames(item.labels)}`, run: () => sendEdit("delete_label", item) },
    bindSearch(item),
  ];
}

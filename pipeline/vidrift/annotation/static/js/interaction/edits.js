// The label commands that keys and drags send. Each names its span: none reads the selection.

import { showToast } from "../dom.js";
import { findFrameEdge, getDisplayedTime, getEdgeTolerance } from "../player/player.js";
import { clipSpans, containsTime, getMidpoint, subtractSpans } from "../spans.js";
import {
  BACKGROUND,
  getBaseMode,
  getClassId,
  getOpenMarks,
  getVisiblePredictions,
  isSegmentation,
  state,
  updateState,
} from "../state.js";
import { loadItem, sendCommand } from "../sync.js";

/**
 * Sends an edit of the open item, and reports if it changed nothing.
 * @param {string} command
 * @param {Span | Promise<Span>} span
 * @param {object} parameters
 */
export async function sendEdit(command, span, parameters = {}) {
  const item = state.item.index;
  const tolerance = getEdgeTolerance();
  const request = Promise.resolve(span).then(({ start, end }) => ({ ...parameters, item, start, end, tolerance }));
  const revision = await sendCommand(command, request);
  if (!revision) updateState({ lastEdit: "Nothing changed: the labels there stay as they were." });
  return revision;
}

/** @param {LabelledSpan[]} spans */
export const sendAccept = (spans) => sendEdit("accept", state.item, { spans });

/**
 * Returns `span` with its ends moved to the start of their frames, or to the nearest edges of frames.
 * @param {Span} span
 * @param {"start" | "nearest"} rounding
 */
export async function alignSpan(span, rounding = "nearest") {
  const [start, end] = await Promise.all([findFrameEdge(span.start, rounding), findFrameEdge(span.end, rounding)]);
  return { start, end };
}

/**
 * Saves the open intervals of `labels`, by default all, as ending at `time`.
 * @param {number} time
 * @param {string[]} [labels]
 */
export function endMarks(time = getDisplayedTime(), labels = undefined) {
  if (state.mode.name !== "marking") return;
  const marks = new Map();
  for (const { label, start } of getOpenMarks()) {
    if (labels && !labels.includes(label)) marks.set(getClassId(label), start);
    else if (start === time) showToast("Nothing was marked. Play or step between the two key presses.");
    else
      sendEdit("set_label", alignSpan({ start: Math.min(start, time), end: Math.max(start, time) }, "start"), {
        label,
      });
  }
  updateState({ mode: marks.size ? { name: "marking", marks } : getBaseMode() });
}

/**
 * Ends the open interval of `label`, or starts one. Unless classes can overlap, that ends the others.
 * @param {KeyInput} input
 */
export function toggleMark({ label, time }) {
  const openLabels = getOpenMarks().map((mark) => mark.label);
  const canOverlap = state.project.allows_overlap && ![label, ...openLabels].includes(BACKGROUND);
  endMarks(time, canOverlap ? [label] : undefined);
  if (openLabels.includes(label)) return;
  const marks = new Map(state.mode.name === "marking" ? state.mode.marks : []);
  updateState({ mode: { name: "marking", marks: marks.set(getClassId(label), time) } });
}

/**
 * Adds one of several overlapping classes to `span`, or removes it if it is there.
 * @param {Span} span
 * @param {string} label
 * @param {"set_label" | "fill_label"} command
 */
export function toggleLabel(span, label, command) {
  const present = state.item.labels.filter((other) => other.label === label);
  const isPresent = !subtractSpans([{ ...span, label }], present).length;
  return sendEdit(isPresent ? "delete_label" : command, span, { label });
}

/**
 * Moves or resizes a label, and selects the result.
 * @param {LabelledSpan} old
 * @param {Span} span
 */
export async function moveLabel(old, span) {
  const mode = getBaseMode();
  updateState({ mode });
  // The command is queued before the frames arrive, so that no later key overtakes it.
  const aligned = alignSpan(span).then(({ start, end }) => ({
    start: span.start === old.start ? old.start : start,
    end: span.end === old.end ? old.end : end,
  }));
  await sendEdit("update_interval", aligned, { old });
  const moved = state.item.labels.find((other) => other.label === old.label && containsTime(other, getMidpoint(span)));
  if (moved && state.mode === mode && !state.isPlaying) updateState({ mode: { name: "adjusting", span: moved } });
}

/**
 * Returns the displayed predictions for the unreviewed time within `span`.
 * @param {Span} span
 */
export function getOpenPredictions(span) {
  return subtractSpans(clipSpans(getVisiblePredictions(), span), clipSpans(state.item.labels, span));
}

/** @param {number} index */
export async function openItem(index) {
  if (index < 0 || index >= state.project.item_count) return;
  endMarks();
  await loadItem(index, { review: null, mode: getBaseMode(null), isPlaying: !isSegmentation() });
}

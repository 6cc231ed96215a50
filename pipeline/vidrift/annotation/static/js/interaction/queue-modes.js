// The keys of the modes that present a suggestion, a disputed label or a blind check's draw.

import { showToast } from "../dom.js";
import { formatNames } from "../format.js";
import { clipSpans, containsTime, getMidpoint, subtractSpans } from "../spans.js";
import { BACKGROUND, isSegmentation, resetMode, state, updateState } from "../state.js";
import { sendCommand } from "../sync.js";
import { alignSpan, getOpenPredictions, sendAccept, sendEdit, toggleLabel } from "./edits.js";
import { advanceReview, stopBlindCheck, stopReview } from "./review.js";
import { bindEdges, bindSearch, DESELECT } from "./shared-bindings.js";

/**
 * Returns a key's action that goes on to the next suggestion.
 * @param {(input: KeyInput) => Promise<unknown> | undefined} decide
 */
function decideSuggestion(decide) {
  return (/** @type {KeyInput} */ input) => {
    advanceReview(decide(input));
  };
}

/** @type {Binding} */
export const LEAVE_QUEUE = { key: "Escape", hint: "leave the queue", run: stopReview };

/**
 * @param {Review} review
 * @param {Suggestion} span
 * @returns {Binding[]}
 */
export function bindSuggestion({ queue, target }, span) {
  const labels = clipSpans(state.item.labels, span);
  const predictions = getOpenPredictions(span);
  const fillLabel = decideSuggestion(({ label }) => sendEdit("fill_label", span, { label }));
  /** @type {Binding[]} */
  const bindings = [
    state.project.allows_overlap
      ? { key: "class", hint: "add or remove a class", run: ({ label }) => toggleLabel(span, label, "fill_label") }
      : { key: "class", hint: "label this suggestion", run: fillLabel },
  ];
  if (queue === "class" && target && !labels.length) {
    const run = (/** @type {KeyInput} */ input) => fillLabel({ ...input, label: target });
    bindings.push({ key: "Enter", hint: `Yes, save ${target}`, hasButton: true, run });
  } else if (predictions.length) {
    const hint = `Accept ${formatNames(predictions)}${labels.length ? " for the rest" : ""}`;
    bindings.push({ key: "Enter", hint, hasButton: true, run: decideSuggestion(() => sendAccept(predictions)) });
  } else if (labels.length) {
    bindings.push({
      key: "Enter",
      hint: `Keep ${formatNames(labels)}`,
      hasButton: true,
      run: decideSuggestion(() => undefined),
    });
  }
  const skip = { key: "s", hint: "Skip", hasButton: true, run: decideSuggestion(() => sendCommand("skip", span)) };
  return [...bindings, skip, ...bindEdges(span), bindSearch(span), LEAVE_QUEUE];
}

/**
 * A label that a held-out prediction contradicts. Every decision is final for that label.
 * @param {Suggestion} span
 * @returns {Binding[]}
 */
export function bindDispute(span) {
  const labels = state.item.labels.filter((other) => containsTime(other, getMidpoint(span)));
  const keep = decideSuggestion(() => sendCommand("confirm", span));
  const relabel = decideSuggestion(async ({ label }) => {
    const old = { start: span.start, end: span.end, label: labels[0]?.label ?? BACKGROUND };
    if (label !== old.label) await sendEdit("relabel", span, { old, label });
    await sendCommand("confirm", span);
  });
  return [
    state.project.allows_overlap
      ? { key: "class", hint: "add or remove a class", run: ({ label }) => toggleLabel(span, label, "set_label") }
      : { key: "class", hint: `replace ${formatNames(labels)}`, run: relabel },
    { key: "Enter", hint: `Keep ${formatNames(labels) || "it unlabelled"}`, hasButton: true, run: keep },
    { key: "s", run: keep },
    ...bindEdges(span),
    LEAVE_QUEUE,
  ];
}

/**
 * Adds a label to the draw's unsaved answers.
 * @param {LabelledSpan} answer
 */
function addAnswer(answer) {
  const canOverlap = state.project.allows_overlap && answer.label !== BACKGROUND;
  const isReplaced = (/** @type {LabelledSpan} */ { label }) =>
    !canOverlap || [answer.label, BACKGROUND].includes(label);
  const others = state.answers.flatMap((span) => (isReplaced(span) ? subtractSpans([span], [answer]) : [span]));
  updateState({ answers: [...others, answer].toSorted((a, b) => a.start - b.start) });
}

/** @type {Binding} */
export const END_CHECK = { key: "Escape", hint: "end the check", run: stopBlindCheck };

/**
 * @param {Suggestion} draw
 * @returns {Binding[]}
 */
export function bindDraw(draw) {
  const { answers, project } = state;
  const { start, end } = draw;
  /** @param {LabelledSpan[]} spans */
  const save = (spans) => sendEdit("answer_draw", draw, { spans });
  /** @param {KeyInput} input */
  const toggleAnswer = ({ label }) => {
    const others = answers.filter((span) => span.label !== label);
    if (others.length < answers.length) updateState({ answers: others });
    else addAnswer({ start, end, label });
  };
  /** @type {Binding[]} */
  const bindings = [];
  if (project.allows_overlap) {
    bindings.push({ key: "class", hint: "add or remove a class", run: toggleAnswer });
  } else {
    const whole = (/** @type {string} */ label) => subtractSpans([{ start, end, label }], answers);
    const hint = answers.length ? "label the rest" : `label the whole ${isSegmentation() ? "span" : "clip"}`;
    bindings.push({ key: "class", hint, run: decideSuggestion(({ label }) => save([...whole(label), ...answers])) });
  }
  if (isSegmentation() || project.allows_overlap) {
    const rest = subtractSpans([{ start, end, label: BACKGROUND }], answers);
    const hint = `Save ${formatNames([...answers, ...rest])}`;
    bindings.push({ key: "Enter", hint, hasButton: true, run: decideSuggestion(() => save(answers)) });
  }
  if (answers.length) {
    const clear = () => updateState({ answers: [] });
    bindings.push({ key: "Delete", hint: "start again", run: clear }, { key: "Control+z", run: clear });
  }
  const skip = { key: "s", hint: "Skip", hasButton: true, run: decideSuggestion(() => sendCommand("skip_draw", draw)) };
  return [...bindings, skip, ...bindEdges(draw), END_CHECK];
}

/**
 * @param {Span} span
 * @param {Suggestion} draw
 * @returns {Binding[]}
 */
export function bindDrawRange(span, draw) {
  /** @param {KeyInput} input */
  const run = async ({ label }) => {
    const aligned = await alignSpan(span);
    const [answer] = clipSpans([{ ...aligned, label }], draw);
    resetMode();
    if (answer) addAnswer(answer);
    else showToast("This range is outside the outlined span.");
  };
  return [{ key: "class", hint: "label this range", run }, ...bindEdges(span), DESELECT];
}

// The model's status, and its score on the blind checks.

import { createElement, getElement, replaceContent } from "../dom.js";
import { formatCount, formatPercent } from "../format.js";
import { isAuditing, isSegmentation, state, subscribe } from "../state.js";

const createNote = (text) => createElement("p", { className: "muted" }, text);

function createScore() {
  const { score, model_error, skipped_audit_count } = state.status;
  if (model_error) return [createElement("p", { className: "error" }, model_error)];
  // A score that changed with each label would reveal the hidden predictions.
  if (isAuditing()) return [createNote("These are drawn at random, and this page's model is not trained on them. Label 20 or more, then end the check to see the score.")];
  if (!score) return [createNote("No score yet. It comes only from random draws that you label with the prediction hidden.")];
  const { metric, value, low, high, chance, f1, span_count } = score;
  const skipped = skipped_audit_count ? `, ${skipped_audit_count} skipped` : "";
  return [
    createElement("p", {}, createElement("strong", {}, formatPercent(value)), `${metric} (${Math.round(100 * low)}–${formatPercent(high)})`),
    createNote(`On ${formatCount(span_count, isSegmentation() ? "blind span" : "blind clip")}${skipped}. F1 ${formatPercent(f1)}, chance ${formatPercent(chance)}.`),
  ];
}

function renderModel() {
  if (!state.status) return;
  const { is_training, is_indexing, progress, model_message, model_error } = state.status;
  const busyText = progress > 0 && progress < 1 ? `Predicting ${formatPercent(progress)}` : is_indexing ? "Indexing the footage" : "Training";
  const idleText = model_error ? "Failed" : model_message ? "Waiting for labels" : "Up to date";
  Object.assign(getElement("model-status"), { textContent: is_training ? busyText : idleText, className: is_training ? "loading" : "" });
  getElement("start-audit").textContent = isAuditing() ? "End the blind check" : "Start a blind check";
  getElement("start-audit").disabled = !state.project.classes.length;
  replaceContent(getElement("score"), ...createScore());
}

export function initializeModelPanel() {
  subscribe(["project", "status", "review"], renderModel);
}

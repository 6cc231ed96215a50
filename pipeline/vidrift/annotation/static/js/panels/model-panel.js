// The model's status, and its score on the blind checks.

import { createElement, createNote, getButton, getElement, getInput, replaceContent } from "../dom.js";
import { formatCount, formatPercent, formatScore } from "../format.js";
import { startBlindCheck, stopBlindCheck } from "../interaction/review.js";
import { isBlind, state, subscribe } from "../state.js";

const RECOMMENDED_DRAW_COUNT = 20;

/** @param {Status} status */
function createScore({ score, model_error, is_training }) {
  const { count, skipped_count } = state.project.blind_check;
  const skipped = skipped_count ? `, ${skipped_count} skipped` : "";
  if (isBlind()) {
    const goal = count < RECOMMENDED_DRAW_COUNT ? ` of at least ${RECOMMENDED_DRAW_COUNT}` : "";
    return [
      createElement(
        "p",
        { id: "draw-counter" },
        createElement("strong", {}, String(count)),
        `${goal} labelled${skipped}`,
      ),
      createNote("The model is not trained on these. End the check to see its score."),
    ];
  }
  if (model_error) return [createElement("p", { className: "error" }, model_error)];
  if (!score && count)
    return [
      createNote(
        is_training ? "Updating the score…" : `${formatCount(count, "draw")} labelled. The score requires a model.`,
      ),
    ];
  if (!score)
    return [createNote("No score yet. It comes only from random draws that you label with the prediction hidden.")];
  const [headline, details] = formatScore(score);
  const className = score.low > score.chance ? "" : "warning";
  return [createElement("strong", { className }, headline), createElement("p", {}, `${details}${skipped}.`)];
}

function renderModel() {
  const { status, project } = state;
  replaceContent(getElement("audit-action"), isBlind() ? "End the blind check" : "Start a blind check");
  getButton("start-audit").disabled = !project.classes.length;
  getElement("hide-names-option").hidden = isBlind();
  if (!status) return;
  const { is_training, is_indexing, progress, model_message, model_error } = status;
  const busyText =
    progress > 0 && progress < 1
      ? `Predicting ${formatPercent(progress)}`
      : is_indexing
        ? "Indexing the footage"
        : "Training";
  const idleText = model_error ? "Failed" : model_message ? "Waiting for labels" : "Up to date";
  Object.assign(getElement("model-status"), {
    textContent: is_training ? busyText : idleText,
    className: is_training ? "loading" : "",
  });
  replaceContent(getElement("score"), ...createScore(status));
}

export function initializeModelPanel() {
  const hideNames = getInput("hide-names");
  hideNames.checked = sessionStorage.getItem("hidesNames") === "true";
  hideNames.onchange = () => sessionStorage.setItem("hidesNames", String(hideNames.checked));
  getElement("start-audit").onclick = () => (isBlind() ? stopBlindCheck() : startBlindCheck());
  subscribe(["project", "status"], renderModel);
}

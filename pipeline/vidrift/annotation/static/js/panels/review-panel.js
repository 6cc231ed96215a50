// The queue buttons, and the card that presents the current suggestion.

import { createElement, createKey, getElement, handleSubmit, replaceContent } from "../dom.js";
import { createChip } from "../format.js";
import { acceptSelection, beginReview, getPredictionsWithin, searchByExample } from "../labelling.js";
import { skipSuggestion, stopReview } from "../review.js";
import { isAuditing, isSegmentation, state, subscribe } from "../state.js";

const EMPTY_MESSAGES = {
  next: "Everything has been labelled or skipped.",
  class: "Everything has been labelled or skipped.",
  search: "There are no more unlabelled matches.",
  errors: "No label is contradicted by the others.",
  run: "No mistake of this run is left to review.",
  audit: "Nothing entirely unreviewed is left to draw from.",
};

const createHeading = (text) => createElement("h3", {}, text);
const createParagraph = (...children) => createElement("p", { className: "muted" }, ...children);
const createAction = (text, key, onclick, className = "") => createElement("button", { className, onclick }, text, createKey(key));

function createChipRow(title, spans) {
  const distinct = [...new Map(spans.map((span) => [span.label, span])).values()];
  return spans.length && createElement("div", { className: "chips muted" }, title, ...distinct.map(createChip));
}

function createIntroduction() {
  const { project, item } = state;
  if (!project.classes.length) {
    return [createHeading("1. Name what you look for"), createParagraph("Add each behaviour or class on the left, or press ", createKey("C"), ". Each gets a key.")];
  }
  if (item.predictions.length) {
    return [createHeading("3. Check the predictions"), createParagraph("Choose Suggestions to review what the model is unsure of. When it looks right, save the run and totals.")];
  }
  const key = createKey(project.classes[0].key.toUpperCase());
  const instruction = isSegmentation()
    ? createParagraph("Play, and press a class's key, such as ", key, ", when it starts and when it ends. Then ", createKey("R"), " marks the rest of what you played as background.")
    : createParagraph("Press a class's key, such as ", key, ", to label this clip. Suggestions gives a varied sample.");
  return [createHeading("2. Label a few examples"), instruction];
}

function getTitle({ queue, target }, hasPrediction) {
  const titles = {
    next: hasPrediction ? "Is the model right?" : "What is this?",
    class: `Is this ${target}?`,
    search: target ? `Matches “${target}”` : "Similar to your example",
    errors: "This label may be wrong",
    run: "The run disagreed here",
    audit: "Blind check: what is this?",
  };
  return titles[queue];
}

function createCard() {
  const { review, item } = state;
  if (!review) return createIntroduction();
  const { current, queue } = review;
  if (review.error) return [createElement("p", { className: "error" }, review.error)];
  if (review.isLoading) return [createElement("p", { className: "muted loading" }, "Finding the next one…")];
  if (queue === "search" && !review.target && !review.example) {
    const textHint = state.project.supports_text_search ? "Describe what to find, or show" : "Text search requires --backbone xclip. Show";
    return [createParagraph(`${textHint} an example in the player and press `, createKey("E"), ".")];
  }
  if (!current) return [createHeading("Done"), createParagraph(EMPTY_MESSAGES[queue])];
  const predictions = getPredictionsWithin(current);
  const labels = item.labels.filter(({ start, end }) => start < current.end && end > current.start);
  const canFinish = isAuditing() ? isSegmentation() || labels.length : labels.length && !current.held_out;
  const auditHint = isSegmentation() && "A class's key labels the whole span. Or drag and label parts: Done makes the rest background.";
  const keyHint = predictions.length ? "Or press the right class's key." : "Press its class's key.";
  const finishHint = canFinish && predictions.length ? " Done accepts the prediction for any unlabelled part." : "";
  const hint = isSegmentation() ? `${keyHint} To label a part, drag over it first.${finishHint}` : keyHint;
  return [
    createHeading(getTitle(review, predictions.length)),
    createChipRow("Label", labels),
    createChipRow(current.held_out ? "Held out" : "Model", predictions),
    !current.held_out && createParagraph((isAuditing() && auditHint) || hint),
    createElement(
      "div",
      { className: "actions" },
      (canFinish || predictions.length) && createAction(canFinish ? "Done" : "Accept", "Enter", acceptSelection, "primary"),
      createAction(current.held_out ? "Keep label" : "Skip", "S", skipSuggestion),
    ),
  ];
}

function renderPanel() {
  const { project, review, item } = state;
  if (!item) return;
  for (const button of document.querySelectorAll("[data-queue]")) button.ariaPressed = button.dataset.queue === review?.queue;
  document.querySelector('[data-queue="run"]').hidden = !project.run;
  document.querySelector('[data-queue="class"]').disabled = !project.classes.some(({ count }) => count);
  getElement("queue-buttons").hidden = isAuditing();
  getElement("search-form").hidden = review?.queue !== "search";
  Object.assign(getElement("search-text"), { disabled: !project.supports_text_search, placeholder: project.supports_text_search ? "a dog digs" : "No text search" });
  const select = getElement("target-class");
  select.hidden = review?.queue !== "class";
  replaceContent(select, ...project.classes.map(({ name }) => createElement("option", { value: name }, name)));
  select.value = review?.target;
  replaceContent(getElement("review-card"), ...createCard());
}

function selectQueue(queue) {
  if (isAuditing()) return stopReview();
  if (queue === state.review?.queue && queue !== "search") return stopReview();
  const labelled = state.project.classes.filter(({ count }) => count);
  beginReview(queue, queue === "class" ? { target: labelled.toSorted((a, b) => a.count - b.count)[0].name } : {});
  if (queue === "search") getElement("search-text").focus();
}

export function initializeReviewPanel() {
  for (const button of document.querySelectorAll("[data-queue]")) button.onclick = () => selectQueue(button.dataset.queue);
  getElement("target-class").onchange = ({ target }) => beginReview("class", { target: target.value });
  getElement("search-example").onclick = searchByExample;
  handleSubmit("search-form", () => {
    getElement("search-text").blur();
    beginReview("search", { target: getElement("search-text").value.trim() });
  });
  subscribe(["project", "item", "review"], renderPanel);
}

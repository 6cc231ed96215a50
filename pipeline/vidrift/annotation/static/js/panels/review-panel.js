// The queue buttons, and the card that presents the current suggestion.

import {
  createElement,
  createKey,
  createNote,
  getButton,
  getElement,
  getInput,
  getSelect,
  handleSubmit,
  releaseFocus,
  replaceContent,
} from "../dom.js";
import { createChip, formatKey } from "../format.js";
import { pressKey } from "../interaction/keyboard.js";
import { getBindings } from "../interaction/modes.js";
import { startReview, stopReview } from "../interaction/review.js";
import { clipSpans } from "../spans.js";
import { getVisibleLabels, getVisiblePredictions, isBlind, isSegmentation, state, subscribe } from "../state.js";

const EMPTY_MESSAGES = {
  next: "Everything has been labelled or skipped.",
  class: "Everything has been labelled or skipped.",
  search: "There are no more unlabelled matches.",
  errors: "No label is contradicted by the others.",
  run: "No mistake of this run is left to review.",
  audit: "Nothing is left to draw: the rest is labelled, or has been shown with its prediction.",
};
/** @type {Queue[]} */
const QUEUES = ["next", "class", "search", "errors", "run"];

/** @param {string} text */
const createHeading = (text) => createElement("h3", {}, text);

/**
 * @param {string} title
 * @param {LabelledSpan[]} spans
 */
function createChipRow(title, spans) {
  const distinct = [...new Map(spans.map((span) => [span.label, span])).values()];
  return spans.length && createElement("div", { className: "chips muted" }, title, ...distinct.map(createChip));
}

function createIntroduction() {
  const { project, item } = state;
  if (!project.classes.length) {
    return [
      createHeading("1. Name what you look for"),
      createNote("Add each behaviour or class on the left, or press ", createKey("C"), ". Each gets a key."),
    ];
  }
  if (item.predictions.length) {
    return [
      createHeading("3. Check the predictions"),
      createNote(
        "Choose Suggestions, ",
        createKey("Shift S"),
        ", to review what the model is unsure of. When it looks right, do a blind check, and save the run and totals.",
      ),
    ];
  }
  const key = createKey(formatKey(project.classes[0].key));
  const instruction = isSegmentation()
    ? createNote(
        "Play, and press a class's key, such as ",
        key,
        ", when it starts and when it ends. Then ",
        createKey("R"),
        " marks the rest of what you played as background.",
      )
    : createNote("Press a class's key, such as ", key, ", to label this clip. Suggestions gives a varied sample.");
  return [createHeading("2. Label a few examples"), instruction];
}

/**
 * @param {Review} review
 * @param {boolean} hasPrediction
 */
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

/** @param {Binding} binding */
function createAction({ key, hint }) {
  const properties = { className: key === "Enter" ? "primary" : "", onclick: () => pressKey(key) };
  return createElement("button", properties, createElement("span", {}, hint), createKey(formatKey(key)));
}

function createCard() {
  const { review, project } = state;
  if (!review) return createIntroduction();
  const { current, queue } = review;
  if (review.error) return [createElement("p", { className: "error" }, review.error)];
  if (review.isLoading) return [createElement("p", { className: "muted loading" }, "Finding the next one…")];
  if (queue === "search" && !review.target && !review.example)
    return [createNote("Describe what to find, and press Enter.")];
  if (!current) return [createHeading("Done"), createNote(EMPTY_MESSAGES[queue])];
  const predictions = clipSpans(getVisiblePredictions(), current);
  const keyHint = project.allows_overlap ? "Each class's key adds or removes it." : "A class's key saves that class.";
  const replacement = "You have labelled part of this span before. Saving replaces those labels, which are hidden now.";
  return [
    createHeading(getTitle(review, predictions.length > 0)),
    createChipRow("Label", clipSpans(getVisibleLabels(), current)),
    createChipRow(current.held_out ? "Held out" : "Model", predictions),
    createNote(keyHint, isSegmentation() && " To label a part, drag over it first."),
    current.has_manual_labels && createElement("p", { className: "warning" }, replacement),
    createElement(
      "div",
      { className: "actions" },
      ...getBindings()
        .filter((item) => item.hasButton)
        .map(createAction),
    ),
  ];
}

function renderPanel() {
  const { project, review } = state;
  for (const queue of QUEUES) {
    const button = getButton(`queue-${queue}`);
    button.ariaPressed = String(queue === review?.queue);
    button.disabled = isBlind() || (queue === "class" && !project.classes.some(({ count }) => count));
  }
  getElement("queue-run").hidden = !project.run;
  getElement("queue-buttons").hidden = isBlind();
  getElement("search-form").hidden = review?.queue !== "search" || !project.supports_text_search;
  const select = getSelect("target-class");
  select.hidden = review?.queue !== "class";
  replaceContent(select, ...project.classes.map(({ name }) => createElement("option", { value: name }, name)));
  select.value = review?.target ?? "";
  replaceContent(getElement("review-card"), ...createCard());
}

/** Starts with the rarest class. Each further call takes the next rarest. */
function startClassQueue() {
  const labelled = state.project.classes.filter(({ count }) => count).toSorted((a, b) => a.count - b.count);
  const index = state.review?.queue === "class" ? labelled.findIndex(({ name }) => name === state.review?.target) : -1;
  startReview("class", { target: labelled[(index + 1) % labelled.length].name });
}

function startSearch() {
  if (!state.project.supports_text_search) {
    if (state.mode.name === "waiting") stopReview();
    return pressKey("e");
  }
  startReview("search");
  getElement("search-text").focus();
}

export function initializeReviewPanel() {
  for (const queue of QUEUES) getElement(`queue-${queue}`).onclick = () => startReview(queue);
  getElement("queue-class").onclick = startClassQueue;
  getElement("queue-search").onclick = startSearch;
  getElement("target-class").onchange = () => startReview("class", { target: getSelect("target-class").value });
  handleSubmit("search-form", () => {
    releaseFocus();
    startReview("search", { target: getInput("search-text").value.trim() });
  });
  subscribe(["project", "item", "review", "mode", "answers"], renderPanel);
}

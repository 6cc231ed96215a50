// Steps through a queue of suggestions, and follows the server's blind check.

import { fetchJson, getErrorMessage } from "../api.js";
import { getInput, showToast } from "../dom.js";
import { seekTo } from "../player/player.js";
import { getBaseMode, isBlind, resetMode, state, subscribe, updateState } from "../state.js";
import { loadItem, sendCommand, waitForCommands } from "../sync.js";
import { setView } from "../timeline/viewport.js";
import { endMarks } from "./edits.js";

const MIN_CONTEXT_SECONDS = 30;
// A saved label can start this much before its suggestion, at the edge of a neighbour.
const EDGE_SECONDS = 0.5;

/** @param {Review | null} review */
const setReview = (review) => updateState({ review, mode: getBaseMode(review) });

/**
 * @param {Review} review
 * @param {Suggestion | null | undefined} current
 */
async function showSuggestion(review, current) {
  const loading = { ...review, current, isLoading: Boolean(current) };
  setReview(loading);
  updateState({ answers: [], isPlaying: false });
  if (!current) return;
  await loadItem(current.item, { time: current.start });
  if (state.review !== loading) return;
  setReview({ ...loading, isLoading: false });
  updateState({ isPlaying: true });
  const duration = Math.max(3 * (current.end - current.start), MIN_CONTEXT_SECONDS);
  setView((current.start + current.end - duration) / 2, duration);
}

/**
 * @param {Queue} queue
 * @param {Partial<Review>} options
 */
export function startReview(queue, options = {}) {
  endMarks();
  setReview({ queue, ...options, batch: [] });
  advanceReview(waitForCommands());
}

export function stopReview() {
  setReview(null);
  updateState({ isPlaying: false });
}

/**
 * Shows the next suggestion once `pendingCommand` has been saved. Keys are ignored until then.
 * @param {Promise<unknown>} [pendingCommand]
 */
export async function advanceReview(pendingCommand) {
  const previous = state.review;
  if (!previous) return;
  const review = { ...previous, previous: previous.current, isLoading: true, error: null };
  setReview(review);
  try {
    await pendingCommand;
  } catch (error) {
    if (state.review === review) setReview(previous);
    throw error;
  }
  if (state.review !== review) return;
  if (review.queue === "audit") return showSuggestion(review, state.project.blind_check.draw);
  try {
    const { queue, target, example } = review;
    // A corrected label changes which of the others are doubtful.
    const isOutdated = !review.batch.length || queue === "errors";
    const needsBatch = isOutdated && (queue !== "search" || target || example);
    const [current, ...batch] = needsBatch ? await fetchJson("suggestions", { queue, target, example }) : review.batch;
    if (state.review === review) await showSuggestion({ ...review, batch }, current);
  } catch (error) {
    if (state.review === review)
      setReview({ ...review, current: null, isLoading: false, error: getErrorMessage(error) });
  }
}

/**
 * Undoes or redoes an edit, and shows where it was. In a queue, its suggestion is offered again.
 * @param {"undo" | "redo"} command
 */
export async function undoEdit(command) {
  resetMode();
  const revision = await sendCommand(command);
  if (!revision) return showToast(`There is nothing to ${command}.`);
  showToast(state.lastEdit);
  const { item, time } = revision;
  if (item === null || isBlind()) return;
  const { review } = state;
  const { previous, current } = review ?? {};
  /** @param {Suggestion | null | undefined} span */
  const wasEdited = (span) => span?.item === item && span.start - EDGE_SECONDS <= time && time < span.end;
  if (wasEdited(current)) return;
  if (review && command === "undo" && wasEdited(previous)) {
    return showSuggestion({ ...review, previous: null, batch: current ? [current, ...review.batch] : [] }, previous);
  }
  await loadItem(item, { review: null, mode: getBaseMode(null), isPlaying: false, played: null });
  seekTo(time);
}

export async function startBlindCheck() {
  if (!state.project.classes.length) return showToast("Add the classes first.");
  endMarks();
  await sendCommand("start_check", { hides_names: getInput("hide-names").checked });
}

export async function stopBlindCheck() {
  const hasDraw = state.project.blind_check.draw;
  await sendCommand("stop_check");
  if (hasDraw) showToast("The open draw was dropped, because its prediction is now visible.");
}

/** The server decides whether a check is in progress, so a reload and other tabs join it. */
function followBlindCheck() {
  const { is_active, draw } = state.project.blind_check;
  const isShown = state.review?.queue === "audit";
  if (is_active && (!isShown || JSON.stringify(draw) !== JSON.stringify(state.review?.current))) {
    showSuggestion({ queue: "audit", batch: [] }, draw);
  } else if (!is_active && isShown) {
    stopReview();
  }
}

export function initializeReview() {
  subscribe(["project"], followBlindCheck);
}

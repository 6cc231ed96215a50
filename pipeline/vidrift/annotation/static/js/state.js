// The page's state. Modules change it through updateState, and render from subscriptions.

export const BACKGROUND = "background";

// `project` and `item` are loaded before any listener is called.
export const state = /** @type {State} */ ({
  status: null, // the model's progress and score
  time: 0,
  isPlaying: false,
  speed: 1,
  view: { start: 0, end: 1 }, // the timeline's visible span
  mode: { name: "waiting" },
  review: null, // the queue in progress
  answers: /** @type {LabelledSpan[]} */ ([]), // the unsaved labels of a blind check's draw
  played: null, // the continuous span that has just been played
  isTyping: false,
  lastEdit: "",
  pendingCommandCount: 0,
  saveError: null,
  isConnected: true,
});

/** @type {{keys: (keyof State)[], listener: () => unknown}[]} */
const subscriptions = [];

/**
 * Calls `listener` after each update that changes one of `keys`.
 * @param {(keyof State)[]} keys
 * @param {() => unknown} listener
 */
export function subscribe(keys, listener) {
  subscriptions.push({ keys, listener });
}

/** @param {Partial<State>} changes */
export function updateState(changes) {
  const previous = { ...state };
  Object.assign(state, changes);
  if (!state.project || !state.item) return;
  const current = { ...state };
  for (const { keys, listener } of subscriptions) {
    if (!previous.item || keys.some((key) => previous[key] !== current[key])) listener();
  }
}

export const isSegmentation = () => state.project.task === "segmentation";
export const isBlind = () => state.project.blind_check.is_active;
export const getVisibleLabels = () => (isBlind() ? state.answers : state.item.labels);

export function getVisiblePredictions() {
  if (isBlind()) return [];
  const current = state.review?.current;
  return current?.item === state.item.index && current.held_out ? current.held_out : state.item.predictions;
}

/**
 * Returns the mode without a selection or an open interval.
 * @param {Review | null} review
 * @returns {Mode}
 */
export function getBaseMode(review = state.review) {
  if (!review) return { name: isSegmentation() ? "idle" : "clip" };
  if (review.isLoading || !review.current) return { name: "waiting" };
  if (review.queue === "audit") return { name: "draw" };
  return { name: review.current.held_out ? "dispute" : "suggestion" };
}

export const resetMode = () => updateState({ mode: getBaseMode() });

/**
 * Returns an id that survives renaming. That of background is -1.
 * @param {string} name
 */
export const getClassId = (name) => state.project.classes.find((item) => item.name === name)?.color_index ?? -1;

/** Returns the intervals that have been started and not ended, except those of a deleted class. */
export function getOpenMarks() {
  const marks = state.mode.name === "marking" ? [...state.mode.marks] : [];
  return marks.flatMap(([id, start]) => {
    const label = id === -1 ? BACKGROUND : state.project.classes.find((item) => item.color_index === id)?.name;
    return label ? [{ label, start }] : [];
  });
}

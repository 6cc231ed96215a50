// The page's state. Modules change it through updateState, and render from subscriptions.

export const BACKGROUND = "background";

export const state = {
  project: null, // classes, counts and settings
  status: null, // the model's progress and score
  item: null, // the open video, with its labels and predictions
  time: 0,
  isPlaying: false,
  speed: 1,
  view: { start: 0, end: 1 }, // the timeline's visible span
  selection: null, // {kind: "range" | "label" | "prediction" | "suggestion", start, end, label}
  openMarks: new Map(), // the start time of each class whose interval has not been ended yet
  watchedSpans: [],
  review: null, // {queue, target, example, batch, current, isLoading, error}
  pendingCommandCount: 0,
  saveError: null,
  isConnected: true,
};

const subscriptions = [];

/** Calls `listener` after each update that changes one of `keys`. */
export function subscribe(keys, listener) {
  subscriptions.push({ keys, listener });
}

export function updateState(changes) {
  const changedKeys = Object.keys(changes).filter((key) => state[key] !== changes[key]);
  Object.assign(state, changes);
  for (const { keys, listener } of subscriptions) {
    if (state.project && keys.some((key) => changedKeys.includes(key))) listener();
  }
}

export const isSegmentation = () => state.project.task === "segmentation";
export const isAuditing = () => state.review?.queue === "audit";

/** Returns the predictions that may be displayed: none during a blind check. */
export function getVisiblePredictions() {
  if (isAuditing() || !state.item) return [];
  const current = state.review?.current;
  return current?.item === state.item.index && current.held_out ? current.held_out : state.item.predictions;
}

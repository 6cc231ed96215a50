// Plays the open item on a canvas. The clock waits for frames, so it never runs ahead of the image.

import { getErrorMessage } from "../api.js";
import { getElement } from "../dom.js";
import { containsTime } from "../spans.js";
import { isSegmentation, state, subscribe, updateState } from "../state.js";
import { FrameBuffer, TIME_TOLERANCE } from "./frame-buffer.js";

export const SPEEDS = [0.1, 0.25, 0.5, 1, 2, 4, 8, 16];
const MAX_FRAMES_PER_SECOND = 32;
const BATCH_FRAME_COUNT = 8;
const PREFETCH_SECONDS = 0.7;
const MAX_TICK_SECONDS = 0.2;
const MAX_PAINT_COUNT = 200;
const END_MARGIN = 2 * TIME_TOLERANCE;

const canvas = getElement("video", HTMLCanvasElement);
let buffer = new FrameBuffer(-1);
/** @type {Frame | null} */
let displayedFrame = null;
let isDecoding = false;
/** @type {{timeStamp: number, time: number}[]} The frames that were painted since the last seek. */
let paints = [];
/** @type {Promise<void> | null} At most one is in progress, because the server decodes sequentially. */
let download = null;
/** @type {number | null} */
let failedTime = null;
let lastTimestamp = 0;

/** @param {string} text */
function showMessage(text, className = "") {
  Object.assign(getElement("stage-message"), { textContent: text, className, hidden: !text });
}

/**
 * @param {number} start
 * @param {number} count
 */
function requestFrames(start, count, stride = 0, target = buffer) {
  const { time } = state;
  download ??= target
    .download(start, count, stride)
    .catch((error) => {
      if (target !== buffer) return;
      failedTime = time;
      updateState({ isPlaying: false, time });
      canvas.width = 0;
      displayedFrame = null;
      showMessage(`This video cannot be played. ${getErrorMessage(error)}`, "error");
    })
    .finally(() => {
      download = null;
      displayCurrentFrame();
    });
  return download;
}

async function displayCurrentFrame() {
  if (isDecoding) return;
  const source = buffer;
  const frame = buffer.findFrame(state.time, !state.isPlaying);
  canvas.ariaBusy = String(frame ? frame !== displayedFrame : state.time !== failedTime);
  if (!frame && state.time !== failedTime) {
    if (getElement("stage-message").className !== "loading") showMessage("Loading video…", "loading");
    requestFrames(state.time, 1);
  }
  if (!frame) return;
  if (frame === displayedFrame) {
    if (!getElement("stage-message").hidden) showMessage("");
    return;
  }
  const currentPaints = paints;
  isDecoding = true;
  const bitmap = await createImageBitmap(frame.jpeg).finally(() => {
    isDecoding = false;
  });
  if (source === buffer) {
    if (canvas.width !== bitmap.width || canvas.height !== bitmap.height) {
      Object.assign(canvas, { width: bitmap.width, height: bitmap.height });
    }
    canvas.getContext("2d")?.drawImage(bitmap, 0, 0);
    canvas.dataset.time = String(frame.start);
    displayedFrame = frame;
    currentPaints.push({ timeStamp: performance.now(), time: frame.start });
    if (currentPaints.length > MAX_PAINT_COUNT) currentPaints.shift();
  }
  bitmap.close();
  displayCurrentFrame();
}

/**
 * Returns the time of the frame that was on display at an event's `timeStamp`. While paused, and
 * until the target of a seek is painted, that is the playhead's time.
 */
export function getDisplayedTime(timeStamp = Infinity) {
  if (!state.isPlaying) return isAtEnd() ? state.item.end : state.time;
  return (paints.findLast((paint) => paint.timeStamp <= timeStamp) ?? paints[0] ?? state).time;
}

/** Returns the distance below which two times are less than one frame apart. */
export const getEdgeTolerance = () =>
  Math.max((displayedFrame ? displayedFrame.end - displayedFrame.start : 0) - END_MARGIN, 0);

/** Returns the span that playback repeats: a suggestion, or a whole clip. */
function getLoopSpan() {
  const current = state.review?.current;
  if (current?.item === state.item.index && containsTime(current, state.time)) return current;
  return isSegmentation() ? null : state.item;
}

/**
 * Returns the played span, extended from the playhead to `end`. Queues do not extend it.
 * @param {number} end
 */
function extendPlayed(end) {
  const { start, end: previousEnd } = state.played ?? { start: state.time, end };
  return state.review ? null : { start: Math.min(start, state.time), end: Math.max(previousEnd, end) };
}

/** @param {number} timestamp */
function advanceClock(timestamp) {
  const elapsed = Math.min((timestamp - lastTimestamp) / 1000, MAX_TICK_SECONDS);
  requestAnimationFrame(advanceClock);
  if (state.isPlaying && isDecoding) return;
  lastTimestamp = timestamp;
  if (!state.isPlaying) return;
  const loopSpan = getLoopSpan();
  const { end } = loopSpan ?? state.item;
  const bufferedEnd = buffer.findBufferedEnd(state.time);
  const targetTime = state.time + elapsed * state.speed;
  const isBufferedToEnd = bufferedEnd >= end - END_MARGIN;
  if (!isBufferedToEnd && bufferedEnd < targetTime + PREFETCH_SECONDS * state.speed) {
    requestFrames(bufferedEnd, BATCH_FRAME_COUNT, state.speed / MAX_FRAMES_PER_SECOND);
  }
  const time = Math.min(targetTime, bufferedEnd - END_MARGIN);
  if (isBufferedToEnd && targetTime >= end - END_MARGIN) {
    updateState(
      loopSpan ? { time: loopSpan.start } : { time: getLastTime(), isPlaying: false, played: extendPlayed(end) },
    );
  } else if (time > state.time) {
    updateState({ time, played: extendPlayed(getDisplayedTime()) });
  }
}

const getLastTime = () => Math.max(state.item.end - END_MARGIN, state.item.start);
export const isAtEnd = () => state.time >= getLastTime();

/**
 * Moves the playhead. Leaving the played span forgets it, so that it is always continuous.
 * @param {number} target
 */
export function seekTo(target) {
  const time = Math.min(Math.max(target, state.item.start), getLastTime());
  const margin = getEdgeTolerance() + 2 * END_MARGIN;
  const { played } = state;
  const isWithinPlayed = played && played.start - margin <= time && time <= played.end + margin;
  paints = [];
  updateState({ time, played: isWithinPlayed ? played : null });
}

export function togglePlayback() {
  failedTime = null;
  if (state.isPlaying) {
    const time = getDisplayedTime();
    return updateState({ time, isPlaying: false, played: extendPlayed(time) });
  }
  seekTo(isAtEnd() ? 0 : state.time);
  paints = [{ timeStamp: 0, time: state.time }];
  updateState({ isPlaying: true });
}

/** @param {number} direction */
export function changeSpeed(direction) {
  updateState({ speed: SPEEDS[SPEEDS.indexOf(state.speed) + direction] ?? state.speed });
}

/** @param {number} time */
async function loadFrame(time, lookbehindSeconds = 0) {
  const source = buffer;
  const earlierTime = Math.max(time - lookbehindSeconds, state.item.start);
  for (const start of new Set([earlierTime, time])) {
    while (download && !source.findFrame(time, true)) await download;
    if (!source.findFrame(time, true)) await requestFrames(start, BATCH_FRAME_COUNT + 1, 0, source);
  }
  return source.findFrame(time, true);
}

/**
 * Returns the start of the frame at `time`, or its nearer edge. Without a frame, returns `time`.
 * @param {number} time
 * @param {"start" | "nearest"} rounding
 */
export async function findFrameEdge(time, rounding) {
  if (time >= getLastTime()) return state.item.end;
  const frame = await loadFrame(time);
  if (!frame) return time;
  return rounding === "nearest" && frame.end - time < time - frame.start ? frame.end : frame.start;
}

/** @param {number} direction */
export async function stepFrame(direction) {
  if (state.isPlaying) togglePlayback();
  const frame = await loadFrame(state.time);
  if (!frame) return;
  const time = direction > 0 ? frame.end : frame.start - END_MARGIN;
  if (time < state.item.start) return;
  if (time > getLastTime()) return seekTo(time);
  // Each backward seek decodes from a keyframe, so several preceding frames are fetched at once.
  const target = await loadFrame(time, direction < 0 ? BATCH_FRAME_COUNT * (frame.end - frame.start) : 0);
  if (!target) return;
  if (direction > 0) updateState({ played: extendPlayed(target.start) });
  seekTo(target.start);
}

export function initializePlayer() {
  subscribe(["item", "time", "isPlaying"], () => {
    if (buffer.itemIndex !== state.item.index) {
      buffer = new FrameBuffer(state.item.index);
      displayedFrame = failedTime = null;
      paints = [];
      canvas.width = 0;
    }
    displayCurrentFrame();
  });
  requestAnimationFrame(advanceClock);
}

// Plays the open item on a canvas. The clock waits for frames, so it never runs ahead of the image.

import { getElement } from "../dom.js";
import { state, subscribe, updateState } from "../state.js";
import { FrameBuffer, TIME_TOLERANCE } from "./frame-buffer.js";

export const SPEEDS = [0.1, 0.25, 0.5, 1, 2, 4, 8, 16];
const MAX_FRAMES_PER_SECOND = 32;
const BATCH_FRAME_COUNT = 8;
const PREFETCH_SECONDS = 0.7;
const MAX_TICK_SECONDS = 0.2;

const canvas = getElement("video");
let buffer = null;
let displayedFrame = null;
let download = null; // at most one is in progress, because the server decodes sequentially
let failedTime = null;
let lastTimestamp = 0;

function showMessage(text, className = "") {
  Object.assign(getElement("stage-message"), { textContent: text, className, hidden: !text });
}

function requestFrames(start, count, stride = 0) {
  const [target, time] = [buffer, state.time];
  download ??= target
    .download(start, count, stride)
    .catch((error) => {
      if (target !== buffer) return;
      failedTime = time;
      updateState({ isPlaying: false, time });
      canvas.width = 0;
      showMessage(`This video cannot be played. ${error.message}`, "error");
    })
    .finally(() => {
      download = null;
      displayCurrentFrame();
    });
  return download;
}

async function displayCurrentFrame() {
  const frame = buffer.findFrame(state.time, !state.isPlaying);
  if (!frame && state.time !== failedTime) {
    if (getElement("stage-message").className !== "loading") showMessage("Loading video…", "loading");
    requestFrames(state.time, 1);
  }
  if (!frame) return;
  if (frame !== displayedFrame) {
    displayedFrame = frame;
    const bitmap = await createImageBitmap(frame.jpeg);
    if (frame === displayedFrame || state.isPlaying) {
      if (canvas.width !== bitmap.width || canvas.height !== bitmap.height) {
        Object.assign(canvas, { width: bitmap.width, height: bitmap.height });
      }
      canvas.getContext("2d").drawImage(bitmap, 0, 0);
      canvas.dataset.time = frame.start;
    }
    bitmap.close();
  }
  if (!getElement("stage-message").hidden) showMessage("");
}

/** Returns the span that playback repeats: a suggestion, or a whole clip. */
function getLoopSpan() {
  const current = state.review?.current;
  if (current?.item === state.item.index && current.start <= state.time && state.time < current.end) return current;
  return state.project.task === "classification" ? state.item : null;
}

function recordWatchedTime(start, end) {
  const last = state.watchedSpans.at(-1);
  if (last?.end === start) last.end = end;
  else state.watchedSpans.push({ start, end });
}

function advanceClock(timestamp) {
  const elapsed = Math.min((timestamp - lastTimestamp) / 1000, MAX_TICK_SECONDS);
  lastTimestamp = timestamp;
  requestAnimationFrame(advanceClock);
  if (!state.isPlaying) return;
  const loopSpan = getLoopSpan();
  const end = (loopSpan ?? state.item).end;
  const bufferedEnd = buffer.findBufferedEnd(state.time);
  const time = state.time + elapsed * state.speed;
  const isBufferedToEnd = bufferedEnd >= end - 2 * TIME_TOLERANCE;
  if (!isBufferedToEnd && bufferedEnd < time + PREFETCH_SECONDS * state.speed) {
    requestFrames(bufferedEnd, BATCH_FRAME_COUNT, state.speed / MAX_FRAMES_PER_SECOND);
  }
  if (isBufferedToEnd && time >= end - 2 * TIME_TOLERANCE) {
    recordWatchedTime(state.time, end);
    updateState(loopSpan ? { time: loopSpan.start } : { time: getLastTime(), isPlaying: false });
  } else if (time + TIME_TOLERANCE < bufferedEnd) {
    recordWatchedTime(state.time, time);
    updateState({ time });
  } else if (bufferedEnd - 2 * TIME_TOLERANCE > state.time) {
    recordWatchedTime(state.time, bufferedEnd - 2 * TIME_TOLERANCE);
    updateState({ time: bufferedEnd - 2 * TIME_TOLERANCE });
  }
}

const getLastTime = () => Math.max(state.item.end - 2 * TIME_TOLERANCE, state.item.start);
export const isAtEnd = () => state.time >= getLastTime();

export function seekTo(time) {
  updateState({ time: Math.min(Math.max(time, state.item.start), getLastTime()) });
}

export function togglePlayback() {
  if (!state.isPlaying && isAtEnd()) seekTo(0);
  failedTime = null;
  updateState({ isPlaying: !state.isPlaying });
}

export function changeSpeed(direction) {
  updateState({ speed: SPEEDS[SPEEDS.indexOf(state.speed) + direction] ?? state.speed });
}

/** Returns the playhead's position, moved to the start of its frame if that is loaded. */
export function getFrameTime() {
  return isAtEnd() ? state.item.end : (buffer.findFrame(state.time, true)?.start ?? state.time);
}

async function loadFrame(time, lookbehindSeconds = 0) {
  while (download) await download;
  if (lookbehindSeconds && !buffer.findFrame(time, true)) {
    await requestFrames(Math.max(time - lookbehindSeconds, state.item.start), BATCH_FRAME_COUNT + 1);
  }
  if (!buffer.findFrame(time, true)) await requestFrames(time, BATCH_FRAME_COUNT);
  return buffer.findFrame(time, true);
}

export async function stepFrame(direction) {
  updateState({ isPlaying: false });
  const frame = await loadFrame(state.time);
  const time = frame && (direction > 0 ? frame.end : frame.start - 2 * TIME_TOLERANCE);
  if (!frame || time < state.item.start || time > getLastTime()) return;
  // Each backward seek decodes from a keyframe, so several preceding frames are fetched at once.
  const target = await loadFrame(time, direction < 0 ? BATCH_FRAME_COUNT * (frame.end - frame.start) : 0);
  if (target) seekTo(target.start);
}

export function initializePlayer() {
  subscribe(["item", "time", "isPlaying"], () => {
    if (buffer?.itemIndex !== state.item.index) {
      buffer = new FrameBuffer(state.item.index);
      failedTime = null;
      canvas.width = 0;
    }
    displayCurrentFrame();
  });
  requestAnimationFrame(advanceClock);
}

// The keys that several modes have.

import { showToast } from "../dom.js";
import { findFrameEdge } from "../player/player.js";
import { isBlind, isSegmentation, resetMode, state, updateState } from "../state.js";
import { startReview } from "./review.js";

/**
 * Returns the keys that move the ends of `span` to the playhead.
 * @param {Span} span
 * @param {(span: Span) => unknown} apply
 * @returns {Binding[]}
 */
export function bindEdges(span, apply = selectRange) {
  if (!isSegmentation()) return [];
  return [
    { key: "[", edge: "start" },
    { key: "]", edge: "end" },
  ].map(({ key, edge }) => ({
    key,
    hint: "start, end here",
    run: async ({ time }) => {
      const changed = { start: span.start, end: span.end, [edge]: await findFrameEdge(time, "start") };
      await (changed.start < changed.end ? apply(changed) : showToast("The start must be before the end."));
    },
  }));
}

/** @param {Span} span */
export const selectRange = (span) => updateState({ mode: { name: isBlind() ? "drawRange" : "range", span } });

/**
 * @param {Span} span
 * @returns {Binding}
 */
export function bindSearch({ start, end }) {
  return { key: "e", run: () => startReview("search", { example: { start, end, item: state.item.index } }) };
}

/** @type {Binding} */
export const DESELECT = { key: "Escape", hint: "deselect", run: resetMode };

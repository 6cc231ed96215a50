// Operations on spans of seconds.

/**
 * @param {Span} span
 * @param {number} time
 */
export const containsTime = (span, time) => span.start <= time && time < span.end;

/** @param {Span} span */
export const getMidpoint = (span) => (span.start + span.end) / 2;

/**
 * Returns the parts of `spans` within `bounds`.
 * @param {LabelledSpan[]} spans
 * @param {Span} bounds
 */
export function clipSpans(spans, { start, end }) {
  return spans
    .filter((span) => span.start < end && span.end > start)
    .map((span) => ({ ...span, start: Math.max(span.start, start), end: Math.min(span.end, end) }));
}

/**
 * Returns the parts of `spans` that none of `others` covers.
 * @param {LabelledSpan[]} spans
 * @param {Span[]} others
 */
export function subtractSpans(spans, others) {
  let parts = spans;
  for (const { start, end } of others) {
    parts = [...clipSpans(parts, { start: -Infinity, end: start }), ...clipSpans(parts, { start: end, end: Infinity })];
  }
  return parts.toSorted((a, b) => a.start - b.start);
}

/**
 * @param {LabelledSpan} span
 * @param {Partial<LabelledSpan>} other
 */
export const isSameLabel = (span, other) =>
  span.start === other.start && span.end === other.end && span.label === other.label;

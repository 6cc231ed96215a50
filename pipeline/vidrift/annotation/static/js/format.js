// Formatting of times and numbers, and the appearance of classes.

import { createElement } from "./dom.js";
import { BACKGROUND, isSegmentation, state } from "./state.js";

const CLASS_COLORS = [
  "#5ab4f0",
  "#f2a93b",
  "#4cc9a0",
  "#ee86b7",
  "#e8de5a",
  "#a995f5",
  "#f58160",
  "#7fe0e6",
  "#a6d465",
  "#d9b38c",
  "#8aa2ff",
  "#e3a6f0",
];
const BACKGROUND_COLOR = "#8791a3";
/** @type {Record<string, string>} */
const KEY_NAMES = { " ": "Space", Escape: "Esc", ArrowLeft: "←", ArrowRight: "→" };

/**
 * Returns m:ss or h:mm:ss, with `decimals` digits of the fraction.
 * @param {number} seconds
 */
export function formatTime(seconds, decimals = 0) {
  const rounded = Number(seconds.toFixed(decimals));
  const [hours, minutes] = [Math.floor(rounded / 3600), Math.floor(rounded / 60) % 60];
  const remainder = (rounded % 60).toFixed(decimals).padStart(decimals ? decimals + 3 : 2, "0");
  return `${hours ? `${hours}:${String(minutes).padStart(2, "0")}` : minutes}:${remainder}`;
}

/** @param {Span} span */
export const formatSpan = ({ start, end }, decimals = 2) =>
  `${formatTime(start, decimals)}–${formatTime(end, decimals)}`;
/** @param {number | null} fraction */
export const formatPercent = (fraction) => (fraction === null ? "" : `${Math.round(100 * fraction)}%`);
/**
 * @param {number} count
 * @param {string} noun
 */
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string} key */
export const formatKey = (key) => KEY_NAMES[key] ?? (key.length === 1 ? key.toUpperCase() : key || "·");

/** @param {{label: string}[]} spans */
export const formatNames = (spans) => new Intl.ListFormat("en-GB").format(new Set(spans.map(({ label }) => label)));

/**
 * Returns a headline and its details. The headline is the accuracy only if its interval excludes chance.
 * @param {Score} score
 */
export function formatScore({ accuracy, low, high, chance, f1, span_count }) {
  const draws = formatCount(span_count, isSegmentation() ? "blind span" : "blind clip");
  const comparison = `95% interval ${Math.round(100 * low)}–${formatPercent(high)}, chance ${formatPercent(chance)}`;
  const details = `${comparison}, F1 ${formatPercent(f1)}. On ${draws}`;
  const value = `${formatPercent(accuracy)} accuracy`;
  return low > chance ? [value, details] : ["No better than chance", `${value}, ${details}`];
}

/** @param {string} name */
export function getClassColor(name) {
  const index = state.project.classes.find((item) => item.name === name)?.color_index;
  return name === BACKGROUND || index === undefined ? BACKGROUND_COLOR : CLASS_COLORS[index % CLASS_COLORS.length];
}

/**
 * Returns a solid chip for a label, and a dashed one with its confidence for a prediction.
 * @param {{label: string, confidence?: number | null}} span
 */
export function createChip({ label, confidence }) {
  const isPredicted = confidence !== undefined;
  const className = `chip truncated${isPredicted ? " predicted" : ""}`;
  const text = isPredicted ? `${label} ${formatPercent(confidence)}`.trim() : label;
  return createElement("span", { className, color: getClassColor(label) }, text);
}

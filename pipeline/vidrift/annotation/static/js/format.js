// Formatting of times and numbers, and the appearance of classes.

import { createElement } from "./dom.js";
import { BACKGROUND, state } from "./state.js";

const CLASS_COLORS = [
  "#5ab4f0", "#f2a93b", "#4cc9a0", "#ee86b7", "#e8de5a", "#a995f5",
  "#f58160", "#7fe0e6", "#a6d465", "#d9b38c", "#8aa2ff", "#e3a6f0",
];
const BACKGROUND_COLOR = "#8791a3";

/** Returns m:ss or h:mm:ss, with `decimals` digits of the fraction. */
export function formatTime(seconds, decimals = 0) {
  const rounded = Number(seconds.toFixed(decimals));
  const [hours, minutes] = [Math.floor(rounded / 3600), Math.floor(rounded / 60) % 60];
  const remainder = (rounded % 60).toFixed(decimals).padStart(decimals ? decimals + 3 : 2, "0");
  return `${hours ? `${hours}:${String(minutes).padStart(2, "0")}` : minutes}:${remainder}`;
}

export const formatSpan = ({ start, end }) => `${formatTime(start, 2)} – ${formatTime(end, 2)}`;
export const formatPercent = (fraction) => (fraction === null ? "" : `${Math.round(100 * fraction)}%`);
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function getClassColor(name) {
  const index = state.project.classes.find((item) => item.name === name)?.color_index;
  return name === BACKGROUND || index === undefined ? BACKGROUND_COLOR : CLASS_COLORS[index % CLASS_COLORS.length];
}

/** Returns a solid chip for a label, and a dashed one with its confidence for a prediction. */
export function createChip({ label, confidence }) {
  const isPredicted = confidence !== undefined;
  const className = `chip truncated${isPredicted ? " predicted" : ""}`;
  const text = isPredicted ? `${label} ${formatPercent(confidence)}`.trim() : label;
  return createElement("span", { className, color: getClassColor(label) }, text);
}

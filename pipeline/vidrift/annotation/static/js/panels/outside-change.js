// Shows how another program changed a label file, and asks what to do.

import { createElement, getElement, replaceContent } from "../dom.js";
import { formatSpan } from "../format.js";
import { isSegmentation, state, subscribe } from "../state.js";
import { sendCommand } from "../sync.js";

/** @param {ChangedRow} row */
function describeRow({ kind, old, new: current }) {
  if (kind !== "changed" || !old || !current) return (kind === "added" ? current : old)?.label ?? "";
  const headings = new Set([...Object.keys(old.cells), ...Object.keys(current.cells)]);
  const cells = [...headings]
    .filter((heading) => old.cells[heading] !== current.cells[heading])
    .map((heading) => `${heading}: ${old.cells[heading] || "empty"} → ${current.cells[heading] || "empty"}`);
  return [old.label === current.label ? old.label : `${old.label} → ${current.label}`, ...cells].join("; ");
}

/** @param {OutsideChange} change */
function describeChange({ file, error, counts, rows }) {
  if (error)
    return `${file} was changed by another program, and cannot be read. Correct it, or keep the page's labels. ${error}`;
  const total = Object.values(counts).reduce((a, b) => a + b, 0);
  const summary = ["added", "changed", "removed"]
    .map((kind) => `${(counts[kind] ?? 0).toLocaleString("en")} ${kind}`)
    .join(", ");
  const limit = rows.length < total ? ` The first ${rows.length} are listed.` : "";
  return `${file} was changed by another program. Rows compared with the page: ${summary}.${limit} Nothing is applied until you choose.`;
}

function renderChange() {
  const change = state.project.outside_change;
  getElement("outside-change").hidden = !change;
  if (!change) return;
  getElement("change-summary").textContent = describeChange(change);
  const rows = change.rows.map((row) => {
    const cells = [row.kind, row.name, isSegmentation() ? formatSpan(row) : "", describeRow(row)];
    return createElement("tr", { className: row.kind }, ...cells.map((text) => createElement("td", {}, text)));
  });
  replaceContent(getElement("change-rows"), ...rows);
  getElement("resolve-combine").hidden = getElement("resolve-file").hidden = Boolean(change.error);
  const removedCount = change.counts.removed;
  getElement("resolve-file").textContent =
    `Use the file's rows${removedCount ? `, removing ${removedCount.toLocaleString("en")}` : ""}`;
}

export function initializeOutsideChange() {
  for (const resolution of ["combine", "file", "page"]) {
    getElement(`resolve-${resolution}`).onclick = () =>
      sendCommand("resolve_change", { id: state.project.outside_change?.id, resolution });
  }
  subscribe(["project"], renderChange);
}

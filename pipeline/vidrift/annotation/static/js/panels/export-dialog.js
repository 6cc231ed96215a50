// Starts the export, and shows the totals table and the saved run.

import { fetchJson } from "../api.js";
import { createElement, getElement, replaceContent } from "../dom.js";
import { formatCount, formatPercent } from "../format.js";
import { isSegmentation, state } from "../state.js";
import { sendCommand } from "../sync.js";

const POLL_MILLISECONDS = 300;
const HEADINGS = ["Video", "Class", "Count", "Seconds", "Reviewed (s)", "Predicted (s)"];
const FIRST_SECONDS_COLUMN = 3;

const createStatus = (className, text) => createElement("p", { className }, text);

function createTable(rows) {
  const createRow = (tagName, cells) => createElement("tr", {}, ...cells.map((text) => createElement(tagName, {}, text)));
  const formatCell = (value, column) => (column < FIRST_SECONDS_COLUMN ? String(value) : value.toFixed(1));
  return createElement("table", {}, createRow("th", HEADINGS), ...rows.map((row) => createRow("td", row.map(formatCell))));
}

/** Totals are only as reliable as the predictions in them. */
function describeReliability() {
  const { project, status } = state;
  const unreviewedCount = project.item_count - project.reviewed_count;
  if (project.reviewed_seconds > project.seconds - 0.001) return "";
  const score = status?.score;
  return [
    score ? `Blind checks give ${formatPercent(score.value)} ${score.metric} and an F1 of ${formatPercent(score.f1)}.` : "No blind check has measured these predictions yet.",
    isSegmentation() && unreviewedCount ? `${formatCount(unreviewedCount, "recording")} without any label may be predicted much worse: label a little of each.` : "",
  ].join(" ");
}

function renderExport({ is_running, error, totals, total_row_count, totals_file, run_directory }) {
  getElement("export-reliability").textContent = describeReliability();
  replaceContent(getElement("totals"), totals && createTable(totals));
  replaceContent(
    getElement("export-status"),
    totals?.length < total_row_count && createStatus("muted", `The file has all ${total_row_count.toLocaleString("en")} rows.`),
    totals_file && createStatus("", `✓ Totals saved in ${totals_file}`),
    run_directory && createStatus("", `✓ Run and report saved in ${run_directory}`),
    is_running && createStatus("loading", totals ? "Training and testing the run…" : "Predicting every video…"),
    error && createStatus("error", error),
  );
  getElement("download-totals").hidden = !totals_file;
  getElement("open-report").hidden = !run_directory;
}

async function runExport() {
  const dialog = getElement("export-dialog");
  renderExport({ is_running: true });
  dialog.showModal();
  try {
    await sendCommand("export");
    while (dialog.open) {
      const job = await fetchJson("export");
      renderExport(job);
      if (!job.is_running) break;
      await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    }
  } catch (error) {
    renderExport({ error: error.message });
  }
}

export function initializeExportDialog() {
  getElement("export").onclick = runExport;
}

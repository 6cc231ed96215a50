// Starts the export, and shows the totals table and the saved run.

import { fetchJson, getErrorMessage, sleep } from "../api.js";
import { createElement, getDialog, getElement, replaceContent } from "../dom.js";
import { formatCount, formatScore } from "../format.js";
import { endMarks } from "../interaction/edits.js";
import { isSegmentation, state } from "../state.js";
import { sendCommand } from "../sync.js";

const POLL_MILLISECONDS = 300;
let exportCount = 0;

/**
 * @param {string} className
 * @param {string} text
 */
const createStatus = (className, text) => createElement("p", { className }, text);

/**
 * @param {string[]} headings
 * @param {(string | number)[][]} rows
 */
function createTable(headings, rows) {
  const header = headings.map((text) => createElement("th", {}, text.replaceAll("_", " ")));
  /** @type {(value: string | number, column: number) => HTMLElement} */
  const createCell = (value, column) => {
    const isSeconds = typeof value === "number" && headings[column].endsWith("seconds");
    return createElement("td", {}, isSeconds ? value.toFixed(1) : String(value));
  };
  const body = rows.map((row) => createElement("tr", {}, ...row.map(createCell)));
  return createElement("table", {}, createElement("tr", {}, ...header), ...body);
}

/**
 * Totals are only as reliable as the predictions in them.
 * @param {Score | null | undefined} score
 */
function describeReliability(score) {
  const { project } = state;
  const unreviewedCount = project.item_count - project.reviewed_count;
  if (project.reviewed_seconds > project.seconds - 0.001) return "";
  return [
    ...(score ? formatScore(score).map((text) => `${text}.`) : ["No blind check has measured these predictions yet."]),
    isSegmentation() && unreviewedCount
      ? `${formatCount(unreviewedCount, "recording")} without any label may be predicted much worse: label a little of each.`
      : "",
  ].join(" ");
}

/** @param {ExportJob} job */
function renderExport({ is_running, error, headings = [], totals = [], total_row_count = 0, ...job }) {
  getElement("export-reliability").textContent = job.totals_file ? describeReliability(job.score) : "";
  replaceContent(getElement("totals"), totals.length && createTable(headings, totals));
  replaceContent(
    getElement("export-status"),
    totals.length < total_row_count &&
      createStatus("muted", `The file has all ${total_row_count.toLocaleString("en")} rows.`),
    job.run_directory && createStatus("", `✓ Run and report saved in ${job.run_directory}`),
    job.events_file && createStatus("", `✓ Predicted events saved in ${job.events_file}`),
    job.totals_file && createStatus("", `✓ Totals saved in ${job.totals_file}`),
    is_running &&
      createStatus("loading", job.run_directory ? "Predicting every video…" : "Training and testing the run…"),
    error && createStatus("error", error),
  );
  getElement("download-totals").hidden = !job.totals_file;
  getElement("open-report").hidden = !job.run_directory;
}

async function runExport() {
  const dialog = getDialog("export-dialog");
  const exportNumber = ++exportCount;
  endMarks();
  renderExport({ is_running: true });
  dialog.showModal();
  try {
    await sendCommand("export");
    while (dialog.open) {
      const job = await fetchJson("export");
      if (exportNumber !== exportCount) return;
      if (!job) return dialog.close(); // another tab has started a blind check
      renderExport(job);
      if (!job.is_running) return;
      await sleep(POLL_MILLISECONDS);
    }
  } catch (error) {
    renderExport({ error: getErrorMessage(error) });
  }
}

export function initializeExportDialog() {
  getElement("export").onclick = runExport;
}

// The header's progress and save status, and the banner below it.

import { getButton, getElement } from "../dom.js";
import { formatCount, formatTime } from "../format.js";
import { pressKey } from "../interaction/keyboard.js";
import { isBlind, isSegmentation, state, subscribe } from "../state.js";

const getFileName = () => state.project.label_file.split(/[\\/]/).at(-1);

/** Returns the save status, and its CSS class. */
function describeSaveStatus() {
  const { project, isConnected, pendingCommandCount, saveError } = state;
  if (!isConnected) return ["Not saving", "error"];
  if (saveError) return ["The last change was not made", "error"];
  if (pendingCommandCount) return ["Saving…", "muted"];
  if (project.is_file_current) return [`✓ Saved in ${getFileName()}`, ""];
  return [project.label_version ? `In the history, not yet in ${getFileName()}` : "", "warning"];
}

function describeProblem() {
  const { project, isConnected } = state;
  if (!isConnected) return "The server has stopped. To continue, run vidrift annotate again and open the new URL.";
  if (!project.write_error) return "";
  return `${getFileName()} cannot be written (${project.write_error}). Close it in other programs. You can go on: your labels are safe in the history, and it is written as soon as possible.`;
}

function renderHeader() {
  const { project, isConnected, saveError } = state;
  document.title = `${project.name} · vidrift annotate`;
  getElement("project-name").textContent = project.name;
  const progress = getElement("review-progress", HTMLProgressElement);
  progress.value = isSegmentation()
    ? project.reviewed_seconds / project.seconds
    : project.reviewed_count / project.item_count;
  getElement("review-summary").textContent = isSegmentation()
    ? `${formatTime(project.reviewed_seconds)} of ${formatTime(project.seconds)} reviewed`
    : `${project.reviewed_count.toLocaleString("en")} of ${formatCount(project.item_count, "clip")} labelled`;
  getButton("undo").disabled = !project.can_undo || !isConnected;
  getButton("redo").disabled = !project.can_redo || !isConnected;
  getButton("show-history").disabled = isBlind() || !isConnected;
  getButton("export").disabled = !project.reviewed_count || isBlind() || !isConnected;

  const [textContent, className] = describeSaveStatus();
  const origin = project.imported_file ? `, imported from ${project.imported_file}, which is not changed` : "";
  Object.assign(getElement("save-status"), { textContent, className, title: saveError ?? project.label_file + origin });
  const problem = describeProblem();
  Object.assign(getElement("banner"), {
    textContent: problem,
    className: isConnected ? "" : "error",
    hidden: !problem,
  });
  document.body.classList.toggle("is-disconnected", !isConnected);
}

export function initializeHeader() {
  getElement("undo").onclick = () => pressKey("Control+z");
  getElement("redo").onclick = () => pressKey("Control+y");
  subscribe(["project", "isConnected", "pendingCommandCount", "saveError"], renderHeader);
}

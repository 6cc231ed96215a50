// The header's progress and save status, and the banner below it.

import { getElement } from "../dom.js";
import { formatCount, formatTime } from "../format.js";
import { undoEdit } from "../labelling.js";
import { isSegmentation, state, subscribe } from "../state.js";

function renderHeader() {
  const { project, isConnected, pendingCommandCount, saveError } = state;
  const fileName = project.label_file.split(/[\\/]/).at(-1);
  document.title = `${project.name} · vidrift annotate`;
  getElement("project-name").textContent = project.name;
  getElement("review-progress").value = isSegmentation() ? project.reviewed_seconds / project.seconds : project.reviewed_count / project.item_count;
  getElement("review-summary").textContent = isSegmentation()
    ? `${formatTime(project.reviewed_seconds)} of ${formatTime(project.seconds)} reviewed`
    : `${project.reviewed_count.toLocaleString("en")} of ${formatCount(project.item_count, "clip")} labelled`;
  getElement("undo").disabled = !project.can_undo || !isConnected;
  getElement("redo").disabled = !project.can_redo || !isConnected;
  getElement("export").disabled = !project.reviewed_count || !isConnected;

  const error = isConnected ? project.error && `Labelling is paused until this is corrected. ${project.error}` : `The server has stopped. Your labels are in ${project.label_file}. To continue, run vidrift annotate again and open the new URL.`;
  const failure = error ? "Not saving" : saveError && "The last change was not made";
  const savedText = project.reviewed_count ? `✓ Saved in ${fileName}` : "";
  Object.assign(getElement("save-status"), {
    textContent: failure || (pendingCommandCount ? "Saving…" : savedText),
    className: failure ? "error" : "",
    title: saveError ?? project.label_file,
  });
  const message = error || project.notice;
  Object.assign(getElement("banner"), { textContent: message, className: error ? "error" : "", hidden: !message });
  document.body.classList.toggle("is-disconnected", !isConnected);
}

export function initializeHeader() {
  getElement("undo").onclick = () => undoEdit("undo");
  getElement("redo").onclick = () => undoEdit("redo");
  subscribe(["project", "isConnected", "pendingCommandCount", "saveError"], renderHeader);
}

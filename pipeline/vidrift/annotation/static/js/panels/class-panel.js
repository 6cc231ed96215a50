// The list of classes, and the dialog that renames, merges and deletes one.

import { createElement, createKey, getElement, handleSubmit, replaceContent, showToast } from "../dom.js";
import { formatCount, formatTime, getClassColor } from "../format.js";
import { applyClass } from "../labelling.js";
import { BACKGROUND, isSegmentation, state, subscribe } from "../state.js";
import { sendCommand } from "../sync.js";

let editedName = null;

function createClassRow({ name, key, count, seconds }) {
  const title = count === undefined ? "Reviewed, and none of the classes" : `${formatCount(count, "label")}, ${formatTime(seconds)} in total`;
  return createElement(
    "li",
    { color: getClassColor(name), className: state.openMarks.has(name) ? "is-marking" : "" },
    createElement(
      "button",
      { title: `${name}: ${title}`, onclick: () => applyClass(name) },
      createKey(key.toUpperCase() || "·"),
      createElement("span", { className: "truncated" }, name),
      createElement("small", {}, count?.toLocaleString("en")),
    ),
    name !== BACKGROUND && createElement("button", { className: "edit", title: "Rename, merge or delete", ariaLabel: `Edit ${name}`, onclick: () => openDialog(name, key) }, "⋯"),
  );
}

function renderClasses() {
  const { classes, allows_overlap } = state.project;
  const background = isSegmentation() || allows_overlap ? [{ name: BACKGROUND, key: "0" }] : [];
  replaceContent(getElement("class-list"), ...[...classes, ...background].map(createClassRow));
  getElement("allow-overlap").checked = allows_overlap;
}

function openDialog(name, key) {
  editedName = name;
  const targets = [...state.project.classes.map((item) => item.name).filter((other) => other !== name), BACKGROUND];
  getElement("merge-target").replaceChildren(...targets.map((value) => createElement("option", { value }, value)));
  getElement("edit-name").value = name;
  getElement("edit-key").value = key;
  getElement("class-error").textContent = "";
  getElement("class-dialog").showModal();
}

async function submitDialog(command, parameters) {
  try {
    await sendCommand(command, { name: editedName, ...parameters });
    getElement("class-dialog").close();
  } catch (error) {
    getElement("class-error").textContent = error.message;
  }
}

export function initializeClassPanel() {
  const nameInput = getElement("class-name");
  handleSubmit("class-form", async () => {
    const name = nameInput.value.trim();
    if (!name) return nameInput.focus();
    nameInput.value = "";
    document.activeElement.blur(); // the next key labels, instead of typing a name
    await sendCommand("create_class", { name });
    showToast(`Added ${name}. Press C to add another class.`);
  });
  handleSubmit("class-edit-form", () =>
    submitDialog("update_class", { new_name: getElement("edit-name").value, key: getElement("edit-key").value.toLowerCase() }),
  );
  getElement("merge-class").onclick = () => submitDialog("delete_class", { replacement: getElement("merge-target").value });
  getElement("delete-class").onclick = () => submitDialog("delete_class");
  getElement("allow-overlap").onchange = ({ target }) => sendCommand("set_overlap", { allows_overlap: target.checked }).finally(renderClasses);
  subscribe(["project", "openMarks"], renderClasses);
}

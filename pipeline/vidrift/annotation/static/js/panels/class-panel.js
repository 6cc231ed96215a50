// The list of classes, and the dialog that renames, merges and deletes one.

import { getErrorMessage } from "../api.js";
import {
  createElement,
  createKey,
  getDialog,
  getElement,
  getInput,
  getSelect,
  handleSubmit,
  releaseFocus,
  replaceContent,
} from "../dom.js";
import { formatCount, formatKey, formatTime, getClassColor } from "../format.js";
import { listClassKeys, pressKey } from "../interaction/keyboard.js";
import { BACKGROUND, getOpenMarks, isBlind, state, subscribe, updateState } from "../state.js";
import { sendCommand } from "../sync.js";

let editedName = "";

/** @param {{name: string, key: string, count?: number, seconds?: number}} labelClass */
function createClassRow({ name, key, count, seconds = 0 }) {
  const title =
    count === undefined
      ? "Reviewed, and none of the classes"
      : `${formatCount(count, "label")}, ${formatTime(seconds)} in total`;
  return createElement(
    "li",
    { color: getClassColor(name), className: getOpenMarks().some(({ label }) => label === name) ? "is-marking" : "" },
    createElement(
      "button",
      { title: `${name}: ${title}`, onclick: () => pressKey("class", { label: name }) },
      createKey(formatKey(key)),
      createElement("span", { className: "truncated" }, name),
      createElement("small", {}, count?.toLocaleString("en")),
    ),
    name !== BACKGROUND &&
      !isBlind() &&
      createElement(
        "button",
        {
          className: "edit",
          title: "Rename, merge or delete",
          ariaLabel: `Edit ${name}`,
          onclick: () => openDialog(name, key),
        },
        "⋯",
      ),
  );
}

function renderClasses() {
  replaceContent(getElement("class-list"), ...listClassKeys().map(createClassRow));
  Object.assign(getInput("allow-overlap"), { checked: state.project.allows_overlap, disabled: isBlind() });
}

/**
 * @param {string} name
 * @param {string} key
 */
function openDialog(name, key) {
  editedName = name;
  updateState({ isPlaying: false });
  const targets = listClassKeys()
    .map((item) => item.name)
    .filter((other) => other !== name);
  getSelect("merge-target").replaceChildren(...targets.map((value) => createElement("option", { value }, value)));
  getInput("edit-name").value = name;
  getInput("edit-key").value = key;
  getElement("class-error").textContent = "";
  getDialog("class-dialog").showModal();
}

/** @param {string} command */
async function submitDialog(command, parameters = {}) {
  try {
    await sendCommand(command, { name: editedName, ...parameters });
    getDialog("class-dialog").close();
  } catch (error) {
    getElement("class-error").textContent = getErrorMessage(error);
  }
}

export function initializeClassPanel() {
  const nameInput = getInput("class-name");
  // The field keeps the focus, so that a second name is not taken for commands.
  handleSubmit("class-form", () => {
    const name = nameInput.value.trim();
    nameInput.value = "";
    if (!name) return releaseFocus();
    nameInput.focus();
    sendCommand("create_class", { name });
  });
  handleSubmit("class-edit-form", () =>
    submitDialog("update_class", {
      new_name: getInput("edit-name").value,
      key: getInput("edit-key").value.toLowerCase(),
    }),
  );
  getElement("merge-class").onclick = () =>
    submitDialog("delete_class", { replacement: getSelect("merge-target").value });
  getElement("delete-class").onclick = () => submitDialog("delete_class");
  getElement("allow-overlap").onchange = () =>
    sendCommand("set_overlap", { allows_overlap: getInput("allow-overlap").checked }).finally(renderClasses);
  subscribe(["project", "mode"], renderClasses);
}

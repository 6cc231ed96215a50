// DOM helpers. Strings always become text nodes, so names are never parsed as HTML.

const TOAST_MILLISECONDS = 2500;
const ERROR_TOAST_MILLISECONDS = 7000;
let toastTimer;

export const getElement = (id) => document.getElementById(id);

/** Creates an element. The property `color` sets the CSS variable --color. */
export function createElement(tagName, { color, ...properties } = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  if (color) element.style.setProperty("--color", color);
  element.append(...children.filter(Boolean));
  return element;
}

export const createKey = (name) => createElement("kbd", {}, name);

/** Replaces the children only if they differ, which keeps focus and a click in progress intact. */
export function replaceContent(parent, ...children) {
  const nodes = [...createElement("div", {}, ...children).childNodes];
  const previous = parent.childNodes;
  if (nodes.length !== previous.length || nodes.some((node, index) => !node.isEqualNode(previous[index]))) {
    parent.replaceChildren(...nodes);
  }
}

export function showToast(message, isError = false) {
  const toast = Object.assign(getElement("toast"), { textContent: message, hidden: false });
  toast.classList.toggle("error", isError);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.hidden = true), isError ? ERROR_TOAST_MILLISECONDS : TOAST_MILLISECONDS);
}

export function handleSubmit(id, handler) {
  getElement(id).addEventListener("submit", (event) => {
    event.preventDefault();
    handler();
  });
}

// DOM helpers. Strings always become text nodes, so names are never parsed as HTML.

const TOAST_MILLISECONDS = 3000;
const ERROR_TOAST_MILLISECONDS = 7000;
let toastTimer = 0;

/**
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [type]
 */
export function getElement(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof (type ?? HTMLElement))) throw new TypeError(`#${id} is missing, or has another type.`);
  return /** @type {T} */ (element);
}

/** @param {string} id */
export const getButton = (id) => getElement(id, HTMLButtonElement);
/** @param {string} id */
export const getInput = (id) => getElement(id, HTMLInputElement);
/** @param {string} id */
export const getSelect = (id) => getElement(id, HTMLSelectElement);
/** @param {string} id */
export const getDialog = (id) => getElement(id, HTMLDialogElement);

/**
 * Creates an element. The property `color` sets the CSS variable --color.
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tagName
 * @param {Partial<HTMLElementTagNameMap[T]> & {color?: string}} properties
 * @param {Child[]} children
 */
export function createElement(tagName, { color, ...properties } = {}, ...children) {
  const element = document.createElement(tagName);
  Object.assign(element, properties);
  if (color) element.style.setProperty("--color", color);
  for (const child of children) if (child) element.append(child);
  return element;
}

/** @param {string} name */
export const createKey = (name) => createElement("kbd", {}, name);

/** @param {Child[]} children */
export const createNote = (...children) => createElement("p", { className: "muted" }, ...children);

/**
 * Replaces the children only if they differ, which keeps focus and a click in progress intact.
 * Event handlers are not compared, so they must read the current state.
 * @param {HTMLElement} parent
 * @param {Child[]} children
 */
export function replaceContent(parent, ...children) {
  const nodes = [...createElement("div", {}, ...children).childNodes];
  const previous = parent.childNodes;
  if (nodes.length !== previous.length || nodes.some((node, index) => !node.isEqualNode(previous[index]))) {
    parent.replaceChildren(...nodes);
  }
}

/** @param {string} message */
export function showToast(message, isError = false) {
  const toast = Object.assign(getElement("toast"), { textContent: message, hidden: false });
  toast.classList.toggle("error", isError);
  clearTimeout(toastTimer);
  const hideToast = () => Object.assign(toast, { hidden: true });
  toastTimer = setTimeout(hideToast, isError ? ERROR_TOAST_MILLISECONDS : TOAST_MILLISECONDS);
}

/**
 * @param {string} id
 * @param {() => unknown} handler
 */
export function handleSubmit(id, handler) {
  getElement(id).addEventListener("submit", (event) => {
    event.preventDefault();
    handler();
  });
}

export function releaseFocus() {
  if (document.activeElement instanceof HTMLElement) document.activeElement.blur();
}

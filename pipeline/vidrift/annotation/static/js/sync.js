// Keeps the state equal to the server's, and sends commands in order.

import { fetchJson, getErrorMessage, sleep } from "./api.js";
import { getBaseMode, state, updateState } from "./state.js";

const POLL_MILLISECONDS = 200;
const IDLE_POLL_MILLISECONDS = 1500;
/** @type {Promise<unknown>} */
let commandQueue = Promise.resolve();
let requestedIndex = 0;
let projectRequestCount = 0;
let latestProjectRequest = 0;

async function refreshProject() {
  const request = ++projectRequestCount;
  const project = await fetchJson("project");
  if (request < latestProjectRequest) return;
  latestProjectRequest = request;
  updateState({ project });
}

/**
 * Loads an item, and applies `changes` with it. Returns false if another has been requested meanwhile.
 * @param {number} index
 * @param {Partial<State>} changes
 */
export async function loadItem(index, changes = {}) {
  requestedIndex = index;
  const item = await fetchJson("item", { item: index });
  if (index !== requestedIndex) return false;
  item.confidence = Uint8Array.from(atob(item.confidence), (character) => character.charCodeAt(0));
  if (index !== state.item?.index) {
    const view = { start: item.start, end: item.end };
    updateState({ item, view, time: item.start, mode: getBaseMode(), played: null, ...changes });
  } else {
    updateState({ item: item.label_version < state.item.label_version ? state.item : item, ...changes });
  }
  return true;
}

async function refreshItem() {
  if (requestedIndex === state.item.index) await loadItem(requestedIndex);
}

/**
 * Sends a command after all earlier ones. Resolves once the state reflects it.
 * @param {string} command
 * @param {object | Promise<object>} parameters
 * @returns {Promise<Revision | null>} The revision that it created.
 */
export function sendCommand(command, parameters = {}) {
  updateState({ pendingCommandCount: state.pendingCommandCount + 1 });
  const result = commandQueue.then(async () => {
    try {
      const revision = await fetchJson("command", { command, ...(await parameters) });
      if (revision) updateState({ lastEdit: [revision.description, revision.name].filter(Boolean).join(" · ") });
      await Promise.all([refreshProject(), refreshItem()]);
      updateState({ saveError: null });
      return revision;
    } catch (error) {
      updateState({ saveError: getErrorMessage(error) });
      throw error;
    } finally {
      updateState({ pendingCommandCount: state.pendingCommandCount - 1 });
    }
  });
  commandQueue = result.catch(() => {});
  return result;
}

export const waitForCommands = () => commandQueue;

async function pollStatus() {
  const status = await fetchJson("status", { item: state.item.index, ...state.view, time: state.time });
  if (status.project_version !== state.project.project_version) await refreshProject();
  const { label_version, prediction_version } = state.item;
  if (status.label_version !== label_version || status.prediction_version !== prediction_version) {
    await refreshItem();
  }
  if (JSON.stringify(status) !== JSON.stringify(state.status)) updateState({ status });
}

/** @param {number} itemIndex */
export async function loadProject(itemIndex) {
  await refreshProject();
  await loadItem(itemIndex < state.project.item_count ? itemIndex : 0);
}

export async function pollForever() {
  for (;;) {
    await pollStatus().catch(() => {}); // the banner reports a lost connection
    await sleep(state.isConnected && !document.hidden ? POLL_MILLISECONDS : IDLE_POLL_MILLISECONDS);
  }
}

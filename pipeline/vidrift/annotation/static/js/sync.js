// Keeps the state equal to the server's, and sends commands in order.

import { fetchJson } from "./api.js";
import { state, updateState } from "./state.js";

const POLL_MILLISECONDS = 200;
const IDLE_POLL_MILLISECONDS = 1500;
let commandQueue = Promise.resolve();
let requestedIndex = 0;

async function refreshProject() {
  const project = await fetchJson("project");
  if (!(project.label_version < state.project?.label_version)) updateState({ project });
}

/** Loads an item. Returns false if another one has been requested meanwhile. */
export async function loadItem(index, changes = {}) {
  requestedIndex = index;
  const item = await fetchJson("item", { item: index });
  if (index !== requestedIndex) return false;
  item.confidence = Uint8Array.from(atob(item.confidence), (character) => character.charCodeAt(0));
  if (index !== state.item?.index) {
    const view = { start: item.start, end: item.end };
    updateState({ item, view, time: item.start, selection: null, watchedSpans: [], ...changes });
  } else {
    updateState({ item: item.label_version < state.item.label_version ? state.item : item, ...changes });
  }
  return true;
}

async function refreshItem() {
  if (requestedIndex === state.item.index) await loadItem(requestedIndex);
}

/** Sends a command after all earlier ones. Resolves once the state reflects it. */
export function sendCommand(command, parameters = {}) {
  updateState({ pendingCommandCount: state.pendingCommandCount + 1 });
  const result = commandQueue.then(async () => {
    try {
      const description = await fetchJson("command", { command, ...parameters });
      await Promise.all([refreshProject(), refreshItem()]);
      updateState({ saveError: null });
      return description;
    } catch (error) {
      updateState({ saveError: error.message });
      throw error;
    } finally {
      updateState({ pendingCommandCount: state.pendingCommandCount - 1 });
    }
  });
  commandQueue = result.catch(() => {});
  return result;
}

async function pollStatus() {
  const status = await fetchJson("status", { item: state.item.index, ...state.view, time: state.time });
  if (status.label_version !== state.project.label_version) await refreshProject();
  const { label_version, prediction_version } = state.item;
  if (status.label_version !== label_version || status.prediction_version !== prediction_version) {
    await refreshItem();
  }
  if (JSON.stringify(status) !== JSON.stringify(state.status)) updateState({ status });
}

export async function loadProject(itemIndex) {
  await refreshProject();
  await loadItem(itemIndex < state.project.item_count ? itemIndex : 0);
}

export async function pollForever() {
  for (;;) {
    await pollStatus().catch(() => {}); // the banner reports a lost connection
    const delay = state.isConnected && !document.hidden ? POLL_MILLISECONDS : IDLE_POLL_MILLISECONDS;
    await new Promise((resolve) => setTimeout(resolve, delay));
  }
}

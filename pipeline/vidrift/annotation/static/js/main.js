// Starts the page.

import { getElement, showToast } from "./dom.js";
import { initializeKeyboard } from "./keyboard.js";
import { initializeLabelling } from "./labelling.js";
import { initializeClassPanel } from "./panels/class-panel.js";
import { initializeExportDialog } from "./panels/export-dialog.js";
import { initializeHeader } from "./panels/header.js";
import { initializeHints } from "./panels/hints.js";
import { initializeItemList } from "./panels/item-list.js";
import { initializeModelPanel } from "./panels/model-panel.js";
import { initializeReviewPanel } from "./panels/review-panel.js";
import { initializePlayer } from "./player/player.js";
import { initializeTransport } from "./player/transport.js";
import { state, subscribe } from "./state.js";
import { loadProject, pollForever } from "./sync.js";
import { initializeTimeline } from "./timeline/timeline.js";

addEventListener("unhandledrejection", (event) => showToast(event.reason.message, true));
addEventListener("error", (event) => showToast(event.error?.message ?? event.message, true));
for (const button of document.querySelectorAll("[data-close]")) {
  button.onclick = () => button.closest("dialog").close();
}
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.onclose = () => document.activeElement.blur();
}

initializePlayer();
initializeTransport();
initializeTimeline();
initializeLabelling();
initializeHeader();
initializeClassPanel();
initializeItemList();
initializeReviewPanel();
initializeModelPanel();
initializeExportDialog();
initializeHints();
initializeKeyboard();

// A reload returns to the same video.
subscribe(["item"], () => sessionStorage.setItem("item", state.item.index));
try {
  await loadProject(Number(sessionStorage.getItem("item")));
  pollForever();
} catch (error) {
  Object.assign(getElement("stage-message"), { textContent: error.message, className: "error" });
}

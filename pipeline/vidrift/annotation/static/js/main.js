// Starts the page.

import { getErrorMessage } from "./api.js";
import { getElement, releaseFocus, showToast } from "./dom.js";
import { initializeKeyboard } from "./interaction/keyboard.js";
import { initializeModes } from "./interaction/modes.js";
import { initializeReview } from "./interaction/review.js";
import { initializeClassPanel } from "./panels/class-panel.js";
import { initializeExportDialog } from "./panels/export-dialog.js";
import { initializeFocusDialog } from "./panels/focus-dialog.js";
import { initializeHeader } from "./panels/header.js";
import { initializeHints } from "./panels/hints.js";
import { initializeHistoryDialog } from "./panels/history-dialog.js";
import { initializeItemList } from "./panels/item-list.js";
import { initializeKeysDialog } from "./panels/keys-dialog.js";
import { initializeModelPanel } from "./panels/model-panel.js";
import { initializeOutsideChange } from "./panels/outside-change.js";
import { initializeReviewPanel } from "./panels/review-panel.js";
import { initializePlayer } from "./player/player.js";
import { initializeTransport } from "./player/transport.js";
import { state, subscribe } from "./state.js";
import { loadProject, pollForever } from "./sync.js";
import { initializeTimeline } from "./timeline/timeline.js";

addEventListener("unhandledrejection", (event) => showToast(event.reason.message, true));
addEventListener("error", (event) => showToast(event.error?.message ?? event.message, true));
for (const button of document.querySelectorAll("[data-close]")) {
  button.addEventListener("click", () => button.closest("dialog")?.close());
}
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.onclose = releaseFocus;
}

initializePlayer();
initializeTransport();
initializeTimeline();
initializeModes();
initializeReview();
initializeHeader();
initializeClassPanel();
initializeItemList();
initializeReviewPanel();
initializeModelPanel();
initializeExportDialog();
initializeFocusDialog();
initializeHistoryDialog();
initializeKeysDialog();
initializeOutsideChange();
initializeHints();
initializeKeyboard();

// A reload returns to the same video.
subscribe(["item"], () => sessionStorage.setItem("item", String(state.item.index)));
try {
  await loadProject(Number(sessionStorage.getItem("item")));
  pollForever();
} catch (error) {
  Object.assign(getElement("stage-message"), { textContent: getErrorMessage(error), className: "error" });
}

// Shows the subject's box over the frames around the playhead.

import { postRequest } from "../api.js";
import { getButton, getDialog, getElement } from "../dom.js";
import { state, subscribe } from "../state.js";

async function showFocus() {
  const canvas = getElement("focus-frames", HTMLCanvasElement);
  canvas.height = 0;
  getDialog("focus-dialog").showModal();
  const response = await postRequest("focus", { item: state.item.index, time: state.time });
  const bitmap = await createImageBitmap(await response.blob());
  Object.assign(canvas, { width: bitmap.width, height: bitmap.height });
  canvas.getContext("2d")?.drawImage(bitmap, 0, 0);
  bitmap.close();
}

export function initializeFocusDialog() {
  const button = getButton("show-focus");
  button.onclick = showFocus;
  subscribe(["project"], () => Object.assign(button, { hidden: !state.project.has_focus }));
}

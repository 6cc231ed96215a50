// Requests to the server. The page's URL contains the access token, so relative URLs carry it.

import { updateState } from "./state.js";

/**
 * @param {string} name
 * @param {object} body
 */
export async function postRequest(name, body = {}) {
  const response = await fetch(`api/${name}`, { method: "POST", body: JSON.stringify(body) }).catch(() => null);
  // A restarted server has another token, and answers 403.
  const isConnected = response !== null && response.status !== 403;
  updateState({ isConnected });
  if (!isConnected) throw new Error("The server has stopped.");
  if (response.status >= 500) throw new Error("The server failed. Its terminal has the details.");
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

/**
 * @param {string} name
 * @param {object} [body]
 */
export async function fetchJson(name, body) {
  return (await postRequest(name, body)).json();
}

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** @param {unknown} error */
export const getErrorMessage = (error) => (error instanceof Error ? error.message : String(error));

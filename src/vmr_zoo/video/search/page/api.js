// Talking to the server, and the few helpers that every part of the page needs.

export const $ = (id) => document.getElementById(id);

export const address = (path, parameters = {}) => `api/${path}?${new URLSearchParams(parameters)}`;

export async function ask(path, parameters, options) {
  const response = await fetch(address(path, parameters), options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server does not answer. Is vmr-zoo serve still running?");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Error(body.error ?? `The server failed (${response.status}). Its terminal says why.`);
}

export async function download(response, name) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(await response.blob()), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

// `kind` is "", "busy" or "error".
export function say(element, text, kind = "") {
  Object.assign(element, { textContent: text, className: kind });
}

export function clock(seconds) {
  const tenths = Math.round(10 * seconds);
  const [hours, minutes] = [Math.floor(tenths / 36000), Math.floor(tenths / 600) % 60];
  const rest = ((tenths % 600) / 10).toFixed(1).padStart(4, "0");
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${rest}` : `${minutes}:${rest}`;
}

export const stem = (name) => name.split("/").pop().replace(/\.[^.]*$/, "");

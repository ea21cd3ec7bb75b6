// Talking to the server.

import { make, signal } from "./common.js";

export const token = new URLSearchParams(location.search).get("token") ?? "";

// Tells of each request that the server did not answer, or did not let in.
export const cutOff = signal();

export class ApiError extends Error {
  // `status` is 0 if there was no answer.
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  get isCutOff() {
    return this.status === 0 || this.status === 401;
  }
}

export const address = (path, parameters = {}) => `api/${path}?${new URLSearchParams({ ...parameters, token })}`;

export const json = (path, parameters, options) => ask(path, parameters, options, (response) => response.json());

export const blob = (path, parameters, options) => ask(path, parameters, options, (response) => response.blob());

export const send = (method, path, body = {}) =>
  json(path, {}, { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

export function download(content, name) {
  const link = make("a", { href: URL.createObjectURL(content), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

async function ask(path, parameters, options, read) {
  let failure;
  try {
    const response = await fetch(address(path, parameters), options);
    if (response.ok) return await read(response);
    const { error } = await response.json().catch(() => ({}));
    failure = new ApiError(error ?? `The server failed (${response.status}). Its terminal says why.`, response.status);
  } catch {
    failure = new ApiError("The server did not answer.", 0);
  }
  options?.signal?.throwIfAborted();
  if (failure.isCutOff) cutOff.emit(failure);
  throw failure;
}

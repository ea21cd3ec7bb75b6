// The notice at the foot of the window, for news about something that may not be in sight.

import { $, say } from "./common.js";
import { reconnected } from "./library.js";

const SHOWN_MS = 10_000;

let holds = () => true;
let timer;
let reconnections = 0;

// `action` is a button's text and what it does. An error stays until it is dismissed, or `isTrue` says no.
export function notify(text, { action = [], isError = false, isTrue = () => true } = {}) {
  const [name, act] = action;
  holds = isTrue;
  $("notice").hidden = false;
  say($("notice-text"), text, isError ? "error" : "");
  Object.assign($("notice-action"), { hidden: !act, textContent: name ?? "" });
  $("notice-action").onclick = () => {
    dismiss();
    act();
  };
  clearTimeout(timer);
  if (!isError) timer = setTimeout(dismiss, SHOWN_MS);
}

export function notifyFailure(what, error) {
  const since = reconnections;
  notify(`${what} ${error.message}`, { isError: true, isTrue: () => !error.isCutOff || since === reconnections });
}

export function reviewNotice() {
  if (!holds()) dismiss();
}

export function dismiss() {
  $("notice").hidden = true;
  say($("notice-text"), "");
}

reconnected.on(() => {
  reconnections += 1;
  reviewNotice();
});
$("notice-close").onclick = dismiss;

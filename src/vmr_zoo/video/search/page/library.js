// Watching the server: whether it answers, and what its folder holds.

import { cutOff, json, token } from "./api.js";
import { $, count, list, make, say, signal } from "./common.js";

const POLL_MS = 2000;

// What `/api/library` last said, or null before its first answer.
export let library = null;

export const polled = signal();
export const folderChanged = signal();
export const reconnected = signal();

let isCutOff = false;

// It resolves at the first answer, and goes on asking for as long as the page is open.
export function watch() {
  return new Promise(async (resolve) => {
    polled.on(resolve);
    for (;;) {
      if (!library || !document.hidden) await json("library").then(take, showTrouble);
      await new Promise((wake) => {
        setTimeout(wake, POLL_MS);
        document.onvisibilitychange = wake;
      });
    }
  });
}

// A video as it is today, or null if the folder no longer has it. With a sentence `q`, it has its clips' scores.
export async function findVideo({ id, hash, video: path }, q, signal) {
  const ask = (id) =>
    json(`videos/${encodeURIComponent(id)}`, q ? { q } : {}, { signal }).catch((error) => {
      if (error.status !== 404 && error.status !== 410) throw error;
      return null;
    });
  const found = id ? await ask(id) : null;
  if (found || !hash) return found;
  // A file that was taken away and put back may have another id.
  const twin = (await json("videos", { name: path }, { signal })).videos.find((x) => x.hash === hash);
  return twin ? ask(twin.id) : null;
}

function take(answer) {
  const [before, wasCutOff] = [library, isCutOff];
  [library, isCutOff] = [answer, false];
  say($("trouble"), "");
  describe();
  polled.emit();
  if (before && before.version !== library.version) folderChanged.emit();
  if (before && wasCutOff) reconnected.emit();
}

function describe() {
  const { name, videos, seconds, indexing, passed_over: passedOver } = library;
  const length = seconds < 3600 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
  say($("library"), `${name} · ${count(videos, "video")} · ${length}`);
  say($("indexing"), indexing ? `Encoding ${count(indexing, "new file")}…` : "", indexing ? "busy" : "");
  $("passed-over").hidden = !passedOver.length;
  list($("passed-over").querySelector("ul"), passedOver, String, (message) => make("li", {}, message));
}

function showTrouble(error) {
  const remedy = "Open the whole address that vmr-zoo serve printed in its terminal, with ?token= and what follows it.";
  const messages = {
    0: "The server does not answer. Is vmr-zoo serve still running? This page goes on when it is back.",
    401: `${token ? "The token in this address is not the server's." : "This address has no token."} ${remedy}`,
  };
  isCutOff = true;
  say($("trouble"), messages[error.status] ?? error.message, "error");
}

cutOff.on(showTrouble);
// What else sticks to the window's top does so under the banner.
new ResizeObserver(() => {
  document.documentElement.style.setProperty("--banner", `${$("trouble").offsetHeight}px`);
}).observe($("trouble"));

// Starting the page, and switching between its views.
//
// What the page knows is in address, library, search, labels, drafts and chosen, and each has a signal for its changes.
// The other modules each draw one part from that, and hand the user's actions back.

import { arrive, go, moved, place } from "./address.js";
import { opened, undoLast, work } from "./chosen.js";
import { $, count, isTyping, say } from "./common.js";
import { drafts, draftsChanged } from "./drafts.js";
import { labels, labelsChanged, loadLabels } from "./labels.js";
import { library, polled, watch } from "./library.js";
import { notify } from "./notice.js";
import { lastStep, redo, stepsChanged } from "./undo.js";
import "./form.js";
import "./lists.js";
import "./results.js";
import "./viewer.js";

const tabs = [...document.querySelectorAll("[data-view]")];

function drawTabs() {
  const current = tabs.find((tab) => tab.dataset.view === place.view) ?? tabs[0];
  for (const tab of tabs) {
    tab.ariaCurrent = tab === current ? "page" : null;
    $(tab.getAttribute("aria-controls")).hidden = tab !== current;
  }
  say($("video-count"), library?.videos.toLocaleString("en") ?? "");
  say($("label-count"), labels.size.toLocaleString("en"));
  say($("draft-count"), String(drafts.size));
  $("unsaved-tab").hidden = !drafts.size && current !== $("unsaved-tab");
}

function drawUndo() {
  const what = work?.isUnsaved ? "the unsaved changes" : lastStep()?.what;
  Object.assign($("undo"), { disabled: !what, title: what ? `Undo ${what}` : "" });
}

$("undo").onclick = undoLast;
addEventListener("keydown", (event) => {
  if (event.key?.toLowerCase() !== "z" || !(event.ctrlKey || event.metaKey) || isTyping(event)) return;
  event.preventDefault(); // The browser would undo typing in a field that has been left.
  if (!event.repeat) (event.shiftKey ? redo : undoLast)();
});
for (const news of [opened, draftsChanged, stepsChanged]) news.on(drawUndo);

for (const tab of tabs) tab.onclick = () => go({ view: tab.dataset.view });
for (const news of [moved, polled, labelsChanged, draftsChanged]) news.on(drawTabs);
// On a phone the open moment lies between the form and the results.
$("search").addEventListener("submit", () => work && $("tabs").scrollIntoView({ block: "nearest" }));

// A button's first click changes what lies under the pointer, so the second of a double click would hit something else.
// So would an Enter that is held.
function ignoreRepeat(event) {
  const isRepeat = event.detail > 1 ? event.target.closest("button") : event.repeat && event.key === "Enter";
  if (!isRepeat || event.target.closest(".pager, #toggle")) return;
  event.preventDefault();
  event.stopPropagation();
}
for (const type of ["mousedown", "click", "keydown"]) addEventListener(type, ignoreRepeat, { capture: true });

await watch();
await loadLabels();
$("main").hidden = false;
arrive();
if (drafts.size > (work?.isUnsaved ? 1 : 0)) {
  const action = ["Show", () => go({ view: "unsaved" })];
  notify(`This browser has kept ${count(drafts.size, "unsaved moment")}.`, { action, isTrue: () => drafts.size > 0 });
}

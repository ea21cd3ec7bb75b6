// The list of all labels, and that of unsaved work.

import { moved, place } from "./address.js";
import { close, discard, open, opened, openLabel, work } from "./chosen.js";
import { $, button, count, latest, list, make, say } from "./common.js";
import { drafts, draftsChanged } from "./drafts.js";
import { labelFile, labels, labelsChanged } from "./labels.js";
import { findVideo, folderChanged } from "./library.js";
import { labelRow, Pager, pathOf, row } from "./rows.js";
import { askForVideo } from "./videos.js";

const pager = new Pager($("label-pager"), 50, drawLabels);
const names = new Map(); // Today's paths of the drafts' videos, by id.
const nextNames = latest();

// Only one page is ever drawn, so ten thousand labels are as quick as ten.
function drawLabels() {
  if (place.view !== "labels") return;
  const all = [...labels.values()].reverse();
  const missing = all.filter((label) => !label.video_id);
  const words = $("label-filter").value.toLowerCase().split(/\s+/);
  $("missing-field").hidden = !missing.length;
  $("missing-only").checked &&= missing.length > 0;
  say($("missing-count"), missing.length.toLocaleString("en"));
  const kept = ($("missing-only").checked ? missing : all).filter((label) => {
    const text = `${label.query} ${label.video}`.toLowerCase();
    return words.every((word) => text.includes(word));
  });
  pager.fit(kept.length);
  const shown = kept.slice(pager.offset, pager.offset + pager.size);
  list($("labels"), shown, (label) => label, buildLabel).forEach((item, n) => {
    item.firstChild.ariaCurrent = shown[n].id === work?.label?.id ? "true" : null;
  });
  const amount = `${kept.length < all.length ? `${kept.length.toLocaleString("en")} of ` : ""}${count(all.length, "label")}`;
  say(
    $("label-status"),
    all.length ? `${amount} in ${labelFile}` : "No labels yet. Open a hit or a video, and save a moment.",
  );
}

function buildLabel(label) {
  const item = labelRow(label, true);
  const attach = () => {
    openLabel(label);
    askForVideo(work);
  };
  if (!label.video_id) item.lastChild.before(button("Re-attach…", attach, { className: "quiet attach" }));
  return item;
}

function drawDrafts() {
  if (place.view !== "unsaved") return;
  list($("drafts"), [...drafts.values()], (draft) => [draft, names.get(draft.video.id)], buildDraft);
  say(
    $("draft-status"),
    drafts.size ? "These are kept in this browser, and are not in the label file." : "Everything is saved.",
  );
}

// A draft has the name that its video had when it was last open.
async function learnNames() {
  const signal = nextNames();
  if (place.view !== "unsaved") return;
  for (const { video } of [...drafts.values()]) {
    const found = await findVideo(video, "", signal).catch(() => null); // The banner says what is wrong.
    if (signal.aborted) return;
    if (found && video.id) names.set(video.id, found.video);
  }
  drawDrafts();
}

function buildDraft({ key, video, failure, ...moment }) {
  const details = [
    pathOf(names.get(video.id) ?? video.video),
    ...(failure ? [make("span", { className: "failure" }, `Not saved. ${failure}`)] : []),
  ];
  const drop = () => {
    const draft = drafts.get(key);
    discard(draft);
    if (draft === work) close();
  };
  return row(moment, () => open(drafts.get(key)), details, [button("Discard", drop, { className: "quiet remove" })]);
}

$("label-filter").oninput = $("missing-only").onchange = () => {
  pager.offset = 0;
  drawLabels();
};

for (const news of [moved, opened, labelsChanged]) news.on(drawLabels);
for (const news of [moved, draftsChanged]) news.on(drawDrafts);
for (const news of [moved, folderChanged]) news.on(learnNames);

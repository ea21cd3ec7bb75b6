// The list of all videos, from which any can be opened, or chosen for a label that has lost its own.

import { go, moved, place } from "./address.js";
import { json } from "./api.js";
import { open, opened, openVideo, work } from "./chosen.js";
import { $, clock, count, latest, list, quote, say, showPath } from "./common.js";
import { draftsChanged, findDraft } from "./drafts.js";
import { labelsChanged, labelsOf } from "./labels.js";
import { folderChanged, reconnected } from "./library.js";
import { card, Pager } from "./rows.js";

const pager = new Pager($("video-pager"), 24, load);
const next = latest();
let videos = [];
let homeless = null; // The `Work` that a video is being chosen for.

export function askForVideo(given) {
  go({ view: "videos" });
  setHomeless(given);
  $("video-filter").focus();
}

function setHomeless(given) {
  homeless = given;
  $("attaching").hidden = !given;
  if (given) say($("attaching").firstElementChild, `Choose the video for ${quote(given.query)}.`);
}

function attach(given, video) {
  given.moveTo(video);
  open(given);
}

async function load() {
  const signal = next();
  if (place.view !== "videos") return;
  const [name, { offset, size }] = [$("video-filter").value.trim(), pager];
  try {
    const answer = await json("videos", { name, offset, limit: size }, { signal });
    pager.fit(answer.total);
    if (pager.offset !== offset) return load();
    videos = answer.videos;
    say(
      $("video-status"),
      name ? `${count(answer.total, "video")} with ${quote(name, 30)}` : count(answer.total, "video"),
    );
    draw();
  } catch (error) {
    if (!signal.aborted) say($("video-status"), error.message, "error");
  }
}

function draw() {
  list(
    $("videos"),
    videos,
    (video) => video.id,
    (video) => card(video.id, video.duration / 2),
  ).forEach((item, n) => {
    const [video, element] = [videos[n], item.firstElementChild];
    const labelled = labelsOf(video.hash).length;
    showPath(element.querySelector(".name"), video.video);
    say(element.querySelector(".when"), clock(video.duration));
    say(element.querySelector(".labelled"), labelled ? count(labelled, "label") : "");
    element.querySelector(".mark.unsaved").hidden = !findDraft((x) => x.video.hash === video.hash);
    element.ariaCurrent = work?.video.id === video.id ? "true" : null;
    element.onclick = () => (homeless ? attach(homeless, video) : openVideo(video));
  });
}

$("video-filter").oninput = () => {
  pager.offset = 0;
  load();
};
$("stop-attaching").onclick = () => setHomeless(null);

for (const news of [moved, opened]) news.on(() => setHomeless(null));
for (const news of [moved, folderChanged, reconnected]) news.on(load);
for (const news of [opened, labelsChanged, draftsChanged]) news.on(draw);

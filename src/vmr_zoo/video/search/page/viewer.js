// The panel of the open moment: its video, its keys and its downloads.

import { moved, place } from "./address.js";
import { blob, download } from "./api.js";
import { close, opened, work } from "./chosen.js";
import { $, fileName, isTyping, latest, say, showPath, times } from "./common.js";
import { focusHandle, setAtPlayhead, startNew } from "./editor.js";
import { labels, labelsChanged } from "./labels.js";
import { findVideo, folderChanged, reconnected } from "./library.js";
import { notifyFailure } from "./notice.js";
import * as player from "./player.js";
import { search, searchChanged } from "./search.js";
import { showScores } from "./strip.js";
import { workChanged } from "./work.js";

const next = latest();
let fetched = {}; // The scores of a video that is no hit, with its `id` and their sentence `q`.
let refreshedFor; // The hash of the video that was last asked about.
let opener = null; // Where the focus returns when the panel closes.

const scoresOf = (id) =>
  search.answer?.videos[id]?.scores ?? (fetched.id === id && fetched.q === place.q ? fetched.scores : null);

function draw() {
  const { video } = work;
  showPath($("name"), video.video);
  say($("missing"), `The folder no longer has this video. Put it back, or attach ${times(work)} to another.`);
  $("missing").hidden = Boolean(video.id);
  for (const part of document.querySelectorAll(".needs-video")) part.hidden = !video.id;
  say($("times"), times(work));
  player.load(video.id ? video : null);
  showScores(scoresOf(video.id));
}

// Learn the video's name of today, its duration and its scores, or that it has gone.
async function refresh() {
  const [signal, asked, { q }] = [next(), work, place];
  if (!asked) return;
  const known = asked.video;
  refreshedFor = known.hash;
  const id = known.id ?? labels.get(asked.label?.id)?.video_id;
  try {
    const found = await findVideo({ ...known, id }, scoresOf(id) ? "" : q, signal);
    signal.throwIfAborted();
    const { scores, ...video } = found ?? { ...known, id: null };
    if (scores) fetched = { id: video.id, q, scores };
    if (["id", "video", "duration"].some((name) => video[name] !== known[name])) asked.set({ video });
    else draw();
  } catch {
    // The panel goes on with what it knows. The banner and the search say what is wrong.
  }
}

function show(isAsked) {
  const hadFocus = $("viewer").contains(document.activeElement);
  $("viewer").hidden = !work;
  refresh();
  if (!work) {
    player.load(null);
    if (isAsked && hadFocus) opener?.focus();
    return;
  }
  draw();
  if (!isAsked) return player.show(work.start);
  // A video that was opened by name has no moment yet, and plays on.
  player.play(work.start, work.hit || work.label || work.isUnsaved ? work.end : Infinity);
  if (!hadFocus) opener = document.activeElement;
  focusHandle();
  $("viewer").scrollTop = 0;
  $("viewer").scrollIntoView({ block: "nearest" });
}

async function fetchFile(control, path, parameters, suffix) {
  if (control.dataset.kind === "busy") return;
  const { video, start, end } = work;
  const name = `${fileName(video.video).replace(/\.[^.]*$/, "")}_${start.toFixed(1)}-${end.toFixed(1)}s${suffix}`;
  control.dataset.kind = "busy";
  try {
    download(await blob(`videos/${video.id}/${path}`, { start, end, ...parameters }), name);
  } catch (error) {
    notifyFailure(`Could not make ${name}.`, error);
  }
  control.dataset.kind = "";
}

const playMoment = () => player.play(work.start, work.end);

const KEYS = {
  " ": player.toggle,
  p: playMoment,
  j: () => player.seek(Math.max(player.now() - 1, 0)),
  k: player.toggle,
  l: () => player.seek(Math.min(player.now() + 1, work.video.duration)),
  i: () => setAtPlayhead("start"),
  o: () => setAtPlayhead("end"),
  n: startNew,
  enter: () => $("sentence").focus(),
};

$("viewer").onkeydown = (event) => {
  const key = event.key.toLowerCase();
  if (event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "escape") return isTyping(event) && work.video.id ? $("start").focus() : close();
  const isTheControlsOwn = (key === " " || key === "enter") && event.target.matches("button, summary, video");
  if (!KEYS[key] || !work.video.id || isTyping(event) || isTheControlsOwn) return;
  event.preventDefault();
  KEYS[key]();
};
// After a click, Space is to pause, and not to press that button again.
$("viewer").onclick = (event) => {
  const control = event.target.closest("button, summary");
  if (work && event.detail && control && [control, $("viewer"), document.body].includes(document.activeElement))
    focusHandle(control === $("end-here") ? "end" : "start");
};
$("close").onclick = () => close();
$("play").onclick = playMoment;
$("download").onclick = () => fetchFile($("download"), "cut", {}, ".mp4");
$("vtt").onclick = () => fetchFile($("vtt"), "cue", { q: work.query.trim() || "A moment" }, ".vtt");

opened.on(show);
workChanged.on((changed) => {
  if (changed !== work) return;
  draw();
  if (work.video.hash !== refreshedFor) refresh();
});
searchChanged.on(() => work && draw());
labelsChanged.on(() => work && !work.video.id && refresh());
for (const news of [moved, folderChanged, reconnected]) news.on(refresh);

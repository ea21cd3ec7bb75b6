// One moment: playing it, adjusting its ends, cutting it out and saving it as a label.

import { $, address, ask, clock, download, say, stem } from "./api.js";

const SHORTEST = 0.1;
const CONTEXT = 15; // Seconds on either side of the moment that the large strip shows, at least.
const video = $("video");

let hit = null;
let timeline; // The video's duration, and each clip's score.
let library;
let moment; // Its start and end, as adjusted.
let view; // The start and end of the large strip.
let preview = null; // The start and end of what is playing, if the browser cannot play the file itself.
let loading = null;
let stopsAtEnd = false;

export const shownHit = () => hit;

export function openViewer(chosen, itsTimeline, itsLibrary, sentence) {
  const isSameFile = hit?.id === chosen.id;
  [hit, timeline, library, moment] = [chosen, itsTimeline, itsLibrary, { start: chosen.start, end: chosen.end }];
  $("viewer").hidden = false;
  $("name").textContent = hit.video;
  $("sentence").value = sentence;
  say($("outcome"), "Drag the ends to adjust the moment.");
  if (!isSameFile) {
    unload();
    video.src = address(`videos/${hit.id}/file`);
  }
  frame();
  play();
  $("viewer").scrollIntoView({ block: "nearest" });
}

export function closeViewer() {
  $("viewer").hidden = true;
  hit = null;
  unload();
}

export async function withProgress(button, message, work) {
  button.disabled = true;
  say($("outcome"), message, "busy");
  try {
    say($("outcome"), (await work()) ?? "");
  } catch (error) {
    say($("outcome"), error.message, "error");
  }
  button.disabled = false;
}

// Playing

function unload() {
  loading?.abort();
  URL.revokeObjectURL(video.src);
  video.removeAttribute("src");
  video.load();
  preview = loading = null;
  say($("playback"), "");
}

async function loadPreview() {
  unload();
  const { signal } = (loading = new AbortController());
  preview = { ...view };
  say($("playback"), "Making a preview…", "busy");
  try {
    video.src = URL.createObjectURL(await (await ask(`videos/${hit.id}/preview`, preview, { signal })).blob());
    say($("playback"), "A preview: this browser cannot play the file itself.");
    play();
  } catch (error) {
    if (!signal.aborted) say($("playback"), error.message, "error");
  }
}

const now = () => video.currentTime + (preview?.start ?? 0);

function seek(time) {
  video.currentTime = Math.max(time - (preview?.start ?? 0), 0);
}

function play() {
  if (preview && (view.start < preview.start || view.end > preview.end)) return loadPreview();
  seek(moment.start);
  stopsAtEnd = true;
  video.play().catch(() => {}); // A file that does not play also fires `error`.
}

function follow() {
  if (!hit) return;
  if (stopsAtEnd && !video.paused && now() >= moment.end) {
    video.pause();
    stopsAtEnd = false;
  }
  $("playhead").hidden = now() < view.start || now() > view.end;
  $("playhead").style.left = percent(now(), view);
}

video.onerror = () => hit && (preview ? say($("playback"), "This browser cannot play H.264.", "error") : loadPreview());
video.onloadedmetadata = () => video.videoWidth || video.onerror(); // It may know the sound's codec alone.
video.ontimeupdate = follow;
video.onplay = function eachFrame() {
  follow();
  if (!video.paused) requestAnimationFrame(eachFrame);
};
$("play").onclick = play;

// The strips

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const whole = () => ({ start: 0, end: timeline.duration });
const percent = (time, range) => `${(100 * (time - range.start)) / (range.end - range.start)}%`;

function timeAt(event, strip, range) {
  const box = strip.getBoundingClientRect();
  return range.start + clamp((event.clientX - box.left) / box.width, 0, 1) * (range.end - range.start);
}

// Centre the large strip on the moment.
function frame() {
  const margin = timeline.duration < 4 * CONTEXT ? Infinity : Math.max(CONTEXT, (moment.end - moment.start) / 2);
  view = { start: Math.max(moment.start - margin, 0), end: Math.min(moment.end + margin, timeline.duration) };
  $("overview").hidden = view.start === 0 && view.end === timeline.duration;
  $("from").textContent = clock(view.start);
  $("to").textContent = clock(view.end);
  drawScores($("overview"), whole());
  drawScores($("detail"), view);
  drawMoment();
}

// A step for each clip, or for the best of several where they would be thinner than a pixel.
function drawScores(strip, range) {
  const { scores } = timeline;
  const { clip_seconds: seconds, weak_below: weak } = library;
  const [low, high] = [Math.min, Math.max].map((pick) => scores.reduce((a, b) => pick(a, b), weak));
  const y = (score) => 0.9 - (0.8 * (score - low)) / (high - low || 1);
  const [first, stop] = [Math.floor(range.start / seconds), Math.min(Math.ceil(range.end / seconds), scores.length)];
  const step = Math.max(Math.ceil((stop - first) / 600), 1);
  let path = `M${first * seconds},1`;
  for (let clip = first; clip < stop; clip += step) {
    path += `V${y(Math.max(...scores.slice(clip, clip + step)))}H${(clip + step) * seconds}`;
  }
  strip.querySelector("svg").setAttribute("viewBox", `${range.start} 0 ${range.end - range.start} 1`);
  strip.querySelector("path").setAttribute("d", `${path}V1Z`);
  for (const [name, value] of Object.entries({ x1: range.start, x2: range.end, y1: y(weak), y2: y(weak) })) {
    strip.querySelector("line")?.setAttribute(name, value);
  }
}

function drawMoment() {
  for (const [strip, range] of [[$("overview"), whole()], [$("detail"), view]]) {
    const width = percent(range.start + moment.end - moment.start, range);
    Object.assign(strip.querySelector(".span").style, { left: percent(moment.start, range), width });
  }
  for (const end of ["start", "end"]) {
    $(end).style.left = percent(moment[end], view);
    Object.assign($(end), { ariaValueMin: 0, ariaValueMax: timeline.duration, ariaValueNow: moment[end], ariaValueText: clock(moment[end]) });
  }
  $("times").textContent = `${clock(moment.start)} – ${clock(moment.end)}`;
}

// The player shows the frame under the handle.
function move(end, time) {
  const [low, high] = end === "start" ? [0, Math.max(moment.end - SHORTEST, 0)] : [moment.start + SHORTEST, timeline.duration];
  moment[end] = clamp(Math.round(10 * time) / 10, low, high);
  video.pause();
  seek(moment[end]);
  drawMoment();
}

// An end that has reached the strip's edge needs more room.
function makeRoom() {
  if (moment.start > view.start + SHORTEST && moment.end < view.end - SHORTEST) return;
  frame();
}

for (const end of ["start", "end"]) {
  const handle = $(end);
  handle.onpointerdown = (event) => handle.setPointerCapture(event.pointerId);
  handle.onpointermove = (event) => handle.hasPointerCapture(event.pointerId) && move(end, timeAt(event, $("detail"), view));
  handle.onlostpointercapture = makeRoom;
  handle.onclick = (event) => event.stopPropagation();
  handle.onkeydown = (event) => {
    const direction = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 }[event.key];
    if (!direction) return;
    event.preventDefault();
    move(end, moment[end] + direction * (event.shiftKey ? 1 : 0.1));
    makeRoom();
  };
}

$("detail").onclick = (event) => {
  stopsAtEnd = false;
  seek(timeAt(event, $("detail"), view));
};
$("overview").onclick = (event) => {
  const length = moment.end - moment.start;
  const start = clamp(Math.round(timeAt(event, $("overview"), whole()) - length / 2), 0, timeline.duration - length);
  moment = { start, end: start + length };
  frame();
  play();
};

// Keeping it

$("download").onclick = () =>
  withProgress($("download"), "Cutting…", async () => {
    const name = `${stem(hit.video)}_${moment.start.toFixed(1)}-${moment.end.toFixed(1)}s.mp4`;
    await download(await ask(`videos/${hit.id}/cut`, moment), name);
  });

$("label").onsubmit = (event) => {
  event.preventDefault();
  withProgress($("save"), "Saving…", async () => {
    const body = JSON.stringify({ id: hit.id, query: $("sentence").value, ...moment });
    const response = await ask("labels", {}, { method: "POST", headers: { "Content-Type": "application/json" }, body });
    const { file, moments } = await response.json();
    return `Saved. ${file} has ${moments} ${moments === 1 ? "moment" : "moments"}.`;
  });
};

// The player. A file that the browser cannot play is shown through previews, which the server cuts as they are needed.
// Every time outside this module is the file's own.

import { address, blob } from "./api.js";
import { $, clock, latest, say, signal } from "./common.js";
import { reconnected } from "./library.js";

const [BEFORE, AFTER] = [15, 30]; // Seconds of a preview, around the time that is wanted.

export const timeChanged = signal();

const element = $("video");
const nextPreview = latest();
let video = null;
let needsPreview = false;
let preview = null; // The start and end of the one that is loaded.
let coming = null; // And of the one that is being made.
let isBroken = false;
let wish = { time: 0, isPlaying: false }; // What to do once there is something to play.
let stop = Infinity; // Where playing ends.

const isReady = () => !isBroken && !coming && element.readyState > 0;

export const now = () => (isReady() ? element.currentTime + (preview?.start ?? 0) : wish.time);

// Null empties the player.
export function load(chosen) {
  const isSame = chosen?.id === video?.id;
  video = chosen;
  if (!isSame) restart({ time: 0, isPlaying: false });
}

export const play = (start, end = Infinity) => goTo(start, true, end);

// Pause on a frame.
export const show = (time) => goTo(time, false);

export const seek = (time) => goTo(time, isPlaying());

export function toggle() {
  if (isPlaying()) show(now());
  else play(now() < video.duration - 0.05 ? now() : 0);
}

const isPlaying = () => (isReady() ? !element.paused : wish.isPlaying && !isBroken);

const covers = (range, time) =>
  range && range.start <= time && (time < range.end - 0.05 || range.end >= video.duration);

function goTo(time, isPlaying, end = Infinity) {
  if (!video) return;
  [wish, stop] = [{ time, isPlaying }, end];
  if (isBroken) restart(wish);
  else if (needsPreview && !covers(preview, time)) covers(coming, time) || fetchPreview();
  else {
    cancelPreview();
    if (element.readyState > 0) fulfil();
  }
  draw();
}

function fulfil() {
  element.currentTime = wish.time - (preview?.start ?? 0);
  if (wish.isPlaying)
    element.play().catch(() => {}); // A file that does not play also fires `error`.
  else element.pause();
}

// From the file itself, since a server that was away looks the same as a format that the browser lacks.
function restart(first) {
  [wish, needsPreview, preview, isBroken] = [first, false, null, false];
  cancelPreview();
  setSource(video && address(`videos/${video.id}/file`));
}

function setSource(source) {
  URL.revokeObjectURL(element.src);
  if (source) element.src = source;
  else element.removeAttribute("src");
  // The browser's own clock would count from the preview's start.
  element.controls = !preview || (preview.start === 0 && preview.end >= video.duration);
  element.load();
}

function cancelPreview() {
  nextPreview();
  coming = null;
  say($("playback"), preview ? "A preview: this browser cannot play the file." : "");
}

async function fetchPreview() {
  const [signal, { duration }, time] = [nextPreview(), video, Math.min(wish.time, video.duration)];
  const isShort = duration <= BEFORE + AFTER;
  coming = {
    start: isShort ? 0 : Math.max(Math.floor(time) - BEFORE, 0),
    end: isShort ? duration : Math.min(time + AFTER, duration),
  };
  element.pause();
  say($("playback"), "Making a preview…", "busy");
  try {
    const content = await blob(`videos/${video.id}/preview`, coming, { signal });
    signal.throwIfAborted();
    preview = coming;
    cancelPreview();
    setSource(URL.createObjectURL(content));
  } catch (error) {
    if (!signal.aborted) fail(`It cannot be played. ${error.message}`);
  }
}

function fail(message) {
  [isBroken, coming] = [true, null];
  say($("playback"), message, "error");
  draw();
}

function draw() {
  if (!video) return;
  if (isReady() && !element.paused && now() >= stop) show(stop);
  $("toggle").ariaLabel = isPlaying() ? "Pause" : "Play on";
  $("toggle").classList.toggle("playing", isPlaying());
  say($("clock"), `${clock(now())} / ${clock(video.duration)}`);
  timeChanged.emit();
}

element.onerror = () => {
  if (!video) return;
  if (preview) return fail("This browser cannot play H.264.");
  if (element.videoWidth) wish = { time: element.currentTime, isPlaying: !element.paused };
  needsPreview = true;
  fetchPreview();
};
element.onloadedmetadata = () => {
  if (!element.videoWidth)
    element.onerror(); // It knows the sound's codec alone.
  else if (!coming) fulfil();
};
element.onended = () => {
  if (preview && preview.end < video.duration && wish.isPlaying && !coming) play(preview.end, stop);
  else stop = Infinity;
};
element.onseeking = () => {
  if (now() >= stop) stop = Infinity; // The browser's own bar was used to leave the moment.
};
element.onplay = function eachFrame() {
  draw();
  if (!element.paused) requestAnimationFrame(eachFrame);
};
element.ontimeupdate = element.onpause = draw;
element.onclick = () => element.controls || toggle();
$("toggle").onclick = toggle;
reconnected.on(() => isBroken && show(wish.time));

// The strips under the player: the scores, the labels, and the handles of the open moment.

import { opened, openLabel, work } from "./chosen.js";
import { $, button, clamp, clock, iou, list, times } from "./common.js";
import { labelsChanged, labelsOf } from "./labels.js";
import { library } from "./library.js";
import * as player from "./player.js";
import { workChanged } from "./work.js";

const SHORTEST = 0.1;
const CONTEXT = 15; // Seconds on either side of the moment that the large strip shows, at least.

let view; // The start and end of the large strip. The small one has the whole video.
let scores = null;
let framedFor; // The duration that `view` was chosen for.
let drag = null; // Where on its handle the pointer took hold, and the moment as it was then.

const tenths = (time) => Math.round(10 * time) / 10;
const whole = () => ({ start: 0, end: work.video.duration });
const share = (time, range) => (time - range.start) / (range.end - range.start);

export function showScores(given) {
  if (given === scores) return;
  scores = given;
  if (work) drawScores();
}

// Put one end at a time. If that is past the other end, the moment moves there and keeps its length.
export function setEnd(end, time) {
  work.set(withEnd(work, end, time, work.end - work.start));
}

function withEnd(moment, end, time, length) {
  const { duration } = work.video;
  if (end === "start") {
    const start = clamp(time, 0, Math.max(tenths(duration - SHORTEST), 0));
    return { start, end: moment.end - start > SHORTEST / 2 ? moment.end : Math.min(tenths(start + length), duration) };
  }
  const last = clamp(time, SHORTEST, duration);
  return { start: last - moment.start > SHORTEST / 2 ? moment.start : Math.max(tenths(last - length), 0), end: last };
}

// Drawing

// Centre the large strip on the moment.
function frame() {
  const { duration } = work.video;
  const margin = duration < 4 * CONTEXT ? Infinity : Math.max(CONTEXT, (work.end - work.start) / 2);
  view = { start: Math.max(Math.min(work.start, duration) - margin, 0), end: Math.min(work.end + margin, duration) };
  framedFor = duration;
  $("whole").hidden = view.start === 0 && view.end === duration;
  $("from").textContent = clock(view.start);
  $("to").textContent = clock(view.end);
  drawScores();
}

// An end that has reached the strip's edge needs more room, but not while it is held.
function draw() {
  const isCramped =
    (view.start > 0 && work.start < view.start + SHORTEST) || (view.end < framedFor && work.end > view.end - SHORTEST);
  if (framedFor !== work.video.duration || (isCramped && !drag)) frame();
  lay($("overview").querySelector(".span"), work, whole());
  lay($("detail").querySelector(".span"), work, view);
  for (const end of ["start", "end"]) {
    $(end).style.left = `${100 * clamp(share(work[end], view), 0, 1)}%`;
    Object.assign($(end), {
      ariaValueMin: 0,
      ariaValueMax: work.video.duration,
      ariaValueNow: work[end],
      ariaValueText: clock(work[end]),
    });
  }
  drawLabels($("overview-labels"), whole());
  drawLabels($("detail-labels"), view);
  drawPlayhead();
}

function lay(element, span, range) {
  const [left, right] = [span.start, span.end].map((time) => 100 * clamp(share(time, range), 0, 1));
  Object.assign(element.style, { left: `${left}%`, width: `${right - left}%` });
}

function drawPlayhead() {
  for (const [strip, range] of [
    [$("overview"), whole()],
    [$("detail"), view],
  ]) {
    const [playhead, at] = [strip.querySelector(".playhead"), share(player.now(), range)];
    playhead.hidden = at < 0 || at > 1;
    playhead.style.left = `${100 * at}%`;
  }
}

// Labels that overlap go in rows of their own. The list under the editor has them for the keyboard.
function drawLabels(lane, range) {
  const shown = labelsOf(work.video.hash).filter((label) => iou(label, range) > 0);
  const build = (label) =>
    button(label.query, () => openLabel(label), { title: `${times(label)}  ${label.query}`, tabIndex: -1 });
  const rowEnds = [];
  list(lane, shown, (label) => label, build).forEach((element, n) => {
    const label = shown[n];
    const free = rowEnds.findIndex((end) => end <= label.start);
    const row = free < 0 ? rowEnds.length : free;
    rowEnds[row] = Math.max(label.end, label.start + (range.end - range.start) / 40);
    lay(element, label, range);
    element.style.setProperty("--row", row);
    element.ariaCurrent = label.id === work.label?.id && work.isCorrection ? "true" : null;
  });
  lane.style.setProperty("--rows", rowEnds.length);
}

function drawScores() {
  $("legend").textContent = scores ? "Scores, weak under the dashes" : "";
  drawCurve($("overview").querySelector("svg"), whole());
  drawCurve($("detail").querySelector("svg"), view);
}

// A step for each clip, or for the best of several where they would be thinner than a pixel.
function drawCurve(svg, range) {
  svg.toggleAttribute("hidden", !scores);
  if (!scores) return;
  const { clip_seconds: seconds, weak_below: weak } = library;
  const [low, high] = [Math.min, Math.max].map((pick) => scores.reduce((a, b) => pick(a, b), weak));
  const y = (score) => 0.9 - (0.8 * (score - low)) / (high - low || 1);
  const [first, stop] = [Math.floor(range.start / seconds), Math.min(Math.ceil(range.end / seconds), scores.length)];
  const step = Math.max(Math.ceil((stop - first) / 600), 1);
  let path = `M${first * seconds},1`;
  for (let clip = first; clip < stop; clip += step) {
    path += `V${y(Math.max(...scores.slice(clip, clip + step)))}H${(clip + step) * seconds}`;
  }
  svg.setAttribute("viewBox", `${range.start} 0 ${range.end - range.start} 1`);
  svg.querySelector("path").setAttribute("d", `${path}V1Z`);
  for (const [name, value] of Object.entries({ x1: range.start, x2: range.end, y1: y(weak), y2: y(weak) })) {
    svg.querySelector("line")?.setAttribute(name, value);
  }
}

// The pointer and the keys

function timeAt(event, strip, range) {
  const box = strip.getBoundingClientRect();
  return range.start + ((event.clientX - box.left) / box.width) * (range.end - range.start);
}

const within = (time, range) => clamp(tenths(time), range.start, range.end);

// The player shows the frame under the handle. A dragged end pushes the other before it.
function move(end, time, moment = work) {
  work.set(withEnd(moment, end, time, SHORTEST));
  player.show(work[end]);
}

for (const end of ["start", "end"]) {
  const handle = $(end);
  handle.onpointerdown = (event) => {
    if (event.button) return;
    handle.setPointerCapture(event.pointerId);
    drag = {
      x: event.clientX,
      offset: timeAt(event, $("detail"), view) - work[end],
      moment: { start: work.start, end: work.end },
    };
  };
  handle.onpointermove = (event) => {
    if (!drag || event.clientX === drag.x) return;
    drag.x = event.clientX;
    move(end, within(timeAt(event, $("detail"), view) - drag.offset, view), drag.moment);
  };
  handle.onlostpointercapture = () => {
    drag = null;
    if (work) draw();
  };
  handle.onclick = (event) => event.stopPropagation();
  handle.onkeydown = (event) => {
    const step = event.shiftKey ? 1 : 0.1;
    const change = {
      ArrowLeft: -step,
      ArrowDown: -step,
      ArrowRight: step,
      ArrowUp: step,
      Home: -Infinity,
      End: Infinity,
    }[event.key];
    if (!change || event.altKey || event.metaKey) return;
    event.preventDefault();
    const room =
      end === "start"
        ? { start: 0, end: tenths(work.end - SHORTEST) }
        : { start: tenths(work.start + SHORTEST), end: work.video.duration };
    move(end, within(work[end] + change, room));
  };
}

$("detail").onclick = (event) => player.seek(within(timeAt(event, $("detail"), view), view));
$("overview").onclick = (event) => {
  const length = work.end - work.start;
  const start = clamp(
    Math.round(timeAt(event, $("overview"), whole()) - length / 2),
    0,
    Math.max(tenths(work.video.duration - length), 0),
  );
  work.set({ start, end: Math.min(tenths(start + length), work.video.duration) });
  player.play(work.start, work.end);
};

opened.on(() => {
  drag = null;
  if (!work) return;
  frame();
  draw();
});
workChanged.on((changed) => changed === work && draw());
labelsChanged.on(() => work && draw());
player.timeChanged.on(() => work && drawPlayhead());

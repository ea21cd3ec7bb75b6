// The form that turns the open moment into a label. It always says what Save is about to do.

import { blank, discard, open, opened, work } from "./chosen.js";
import { $, count, fileName, list, make, quote, say, times } from "./common.js";
import { content, isSame, labelFile, labels, labelsChanged, labelsOf, removeLabel } from "./labels.js";
import * as player from "./player.js";
import { labelRow } from "./rows.js";
import { setEnd } from "./strip.js";
import { askForVideo } from "./videos.js";
import { workChanged } from "./work.js";

const ENDS = ["start", "end"];
const SAVE = { add: "Save as a new label", change: "Change this label", ask: "Save…" };

let asked = null; // The sentence and times that the question is about, while it shows.

// Where the panel's keys work, and Space presses no button.
export const focusHandle = (end = "start") => $(work.video.id ? end : "viewer").focus({ preventScroll: true });

export const setAtPlayhead = (end) => setEnd(end, Math.round(10 * player.now()) / 10);

export function startNew() {
  open(blank(work.video, work.label ? Math.max(work.end, player.now()) : player.now()));
}

async function save(intent) {
  const saved = work;
  if (work.isSaving || (intent === "add" && !work.video.id)) return;
  if (refusedField()) return refusedField().focus();
  if (work.isSaved) return focusHandle();
  $("sentence").setCustomValidity(work.query.trim() ? "" : "Say what happens in this moment.");
  if (!$("sentence").reportValidity()) return;
  if (intent === "ask") return ask(content(work));
  asked = null;
  focusHandle(); // At once, or an N that follows the Enter would end up in the sentence.
  await saved.save(intent === "change");
  if (saved === work && saved.failure && document.activeElement === $("start")) $("save").focus();
}

// The focus goes to neither answer, so that a second Enter gives none. Null withdraws the question.
function ask(about) {
  asked = about;
  draw();
  $(asked ? "question" : "sentence").focus();
  if (asked) $("question").scrollIntoView({ block: "nearest" });
}

function state() {
  const { label } = work;
  if (work.isSaving) return ["Saving…", "busy"];
  if (refusedField()) {
    const [length, end] = [Math.round(10 * work.video.duration) / 10, refusedField().id.split("-")[0]];
    return [`The video lasts ${length} s, so the moment cannot ${end} at ${refusedField().value} s.`, "error"];
  }
  if (work.failure) return [`Not saved. ${work.failure} Your work is kept here.`, "error"];
  if (work.isSaved) return [`Saved in ${fileName(labelFile)}, which has ${count(labels.size, "label")}.`, "good"];
  if (!work.isUnsaved) return ["Not a label yet. Adjust the ends and the sentence, and save.", ""];
  if (!work.video.id && work.intent === "add") return ["Unsaved. It needs a video before it can be saved.", "unsaved"];
  if (!label) return ["Unsaved. Saving adds a label.", "unsaved"];
  const old = `${quote(label.query, 40)} at ${times(label)}`;
  if (work.movedFrom) return [`Unsaved. Saving moves ${old} to this video.`, "unsaved"];
  if (work.intent === "ask") return [asked ? "Unsaved." : `Unsaved. Saving asks whether to keep ${old}.`, "unsaved"];
  return [
    work.isCorrection ? `Unsaved. Saving changes ${old}.` : `Unsaved. Saving adds a label, and keeps ${old}.`,
    "unsaved",
  ];
}

function draw() {
  if (!work) return;
  const { intent, isSaved, isUnsaved, isSaving, label, video } = work;
  if (asked && !(intent === "ask" && isSame(asked, work))) asked = null;
  if ($("sentence").value !== work.query) $("sentence").value = work.query;
  $("sentence").setCustomValidity("");
  say($("state"), ...state());
  // A button that is truly disabled would drop the keyboard's focus.
  $("save").ariaDisabled = isSaving || (intent === "add" && !video.id);
  $("save").hidden = isSaved;
  $("save").textContent = SAVE[intent];
  $("save-other").textContent = intent === "change" ? SAVE.add : "Change that label instead";
  $("save-other").hidden = !(label && isUnsaved && video.id) || isSaving || intent === "ask";
  $("discard").hidden = !isUnsaved || isSaving;
  Object.assign($("remove"), { hidden: !label, disabled: !isSaved }); // It keeps its place for as long as it can.
  $("new").hidden = !isSaved || !video.id;
  $("attach").hidden = Boolean(video.id && !work.movedFrom && !isSaved) || isSaving;
  $("actions").hidden = Boolean(asked);
  $("question").hidden = !asked;
  if (asked) {
    for (const [id, moment] of Object.entries({ earlier: label, later: asked }))
      $(id).replaceChildren(`“${moment.query}” `, make("span", { className: "when" }, `at ${times(moment)}`));
    $("keep-both").disabled = !video.id;
  }
  drawLabels();
}

// Apart from the rest, so that news from the server cannot overwrite a time that is being typed.
function drawTimes(forced = []) {
  for (const end of ENDS) {
    const input = $(`${end}-time`);
    if (!forced.includes(end) && input.dataset.shown === String(work[end])) continue;
    input.value = input.dataset.shown = work[end];
    input.ariaInvalid = null;
  }
}

// A time outside the video stays in its field, and bars saving until it is mended.
const refusedField = () => (work.video.id ? $("editor").querySelector("[aria-invalid]") : null);

// The clock shows tenths, so the video's end may be typed as it is shown.
function isInVideo(end, time) {
  const { duration } = work.video;
  return end === "start" ? time >= 0 && time < duration - 0.05 : time > 0 && time <= duration + 0.05;
}

function drawLabels() {
  const own = labelsOf(work.video.hash);
  $("video-labels").hidden = !own.length;
  say($("video-labels").querySelector("h2"), `${count(own.length, "label")} in this video`);
  list(
    $("video-labels").querySelector("ol"),
    own,
    (label) => label,
    (label) => labelRow(label, false),
  ).forEach((row, n) => {
    row.firstChild.ariaCurrent = own[n].id === work.label?.id && work.isCorrection ? "true" : null;
  });
}

for (const end of ENDS) {
  const input = $(`${end}-time`);
  $(`${end}-here`).onclick = () => setAtPlayhead(end);
  let before = null; // The time before the typing began. On its way to 10, it has passed through 1.
  // A half-typed number must not push the other end, so such a time waits until the field is left.
  input.oninput = () => {
    before ??= work[end];
    const typed = { start: work.start, end: work.end, [end]: input.valueAsNumber };
    if (!(typed.start >= 0 && typed.start < typed.end && typed.end <= work.video.duration)) return;
    input.dataset.shown = typed[end];
    input.ariaInvalid = null;
    work.set(typed);
  };
  input.onchange = () => {
    if (!work) return;
    const typed = Math.round(1000 * input.valueAsNumber) / 1000;
    if (isInVideo(end, typed)) setEnd(end, typed);
    else work.set({ [end]: (input.dataset.shown = before ?? work[end]) });
    before = null;
    if (isInVideo(end, typed) || Number.isNaN(typed)) drawTimes([end]);
    else input.ariaInvalid = "true";
    draw();
    player.show(work[end]);
  };
  input.onblur = () => (before = null);
}
$("sentence").oninput = () => work.set({ query: $("sentence").value });
$("editor").onsubmit = (event) => {
  event.preventDefault();
  save(work.intent);
};
$("save-other").onclick = () => save(work.isCorrection ? "add" : "change");
$("correct").onclick = () => save("change");
$("keep-both").onclick = () => save("add");
$("question").onkeydown = (event) => {
  const act = { 1: () => save("change"), 2: () => save("add"), Escape: () => ask(null), Enter: () => {} }[event.key];
  if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Enter" && event.target.matches("button")) return;
  event.preventDefault();
  event.stopPropagation();
  act();
};
$("discard").onclick = () => {
  drawTimes(ENDS);
  discard(work);
  focusHandle();
};
$("remove").onclick = () => {
  focusHandle();
  removeLabel(labels.get(work.label.id));
};
$("new").onclick = startNew;
$("attach").onclick = () => askForVideo(work);

opened.on(() => {
  asked = null;
  if (work) drawTimes(ENDS);
  draw();
});
workChanged.on((changed) => {
  if (changed !== work) return;
  drawTimes();
  draw();
});
labelsChanged.on(draw);

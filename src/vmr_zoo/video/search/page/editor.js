// The form that turns the open moment into a label. It always says what Save is about to do.

import { blank, discard, open, opened, work } from "./chosen.js";
import { $, count, fileName, list, quote, say, times } from "./common.js";
import { labelFile, labels, labelsChanged, labelsOf, removeLabel } from "./labels.js";
import * as player from "./player.js";
import { labelRow } from "./rows.js";
import { setEnd } from "./strip.js";
import { askForVideo } from "./videos.js";
import { workChanged } from "./work.js";

const [ADD, CHANGE] = ["Save as a new label", "Change this label"];

export const setAtPlayhead = (end) => setEnd(end, Math.round(10 * player.now()) / 10);

export function startNew() {
  open(blank(work.video, work.label ? Math.max(work.end, player.now()) : player.now()));
}

function save(isCorrection) {
  if (work.isSaving || work.isSaved || !(isCorrection || work.video.id)) return;
  $("sentence").setCustomValidity(work.query.trim() ? "" : "Say what happens in this moment.");
  if ($("sentence").reportValidity()) work.save(isCorrection);
}

function state() {
  const { label } = work;
  if (work.isSaving) return ["Saving…", "busy"];
  if (work.failure) return [`Not saved. ${work.failure} Your work is kept here.`, "error"];
  if (work.isSaved) return [`Saved in ${fileName(labelFile)}, which has ${count(labels.size, "label")}.`, "good"];
  if (!work.isUnsaved) return ["Not a label yet. Adjust the ends and the sentence, and save.", ""];
  if (!work.video.id && !work.isCorrection) return ["Unsaved. It needs a video before it can be saved.", "unsaved"];
  if (!label) return ["Unsaved. Saving adds a label.", "unsaved"];
  const old = `${quote(label.query, 40)} at ${times(label)}`;
  if (work.movedFrom) return [`Unsaved. Saving moves ${old} to this video.`, "unsaved"];
  return [
    work.isCorrection ? `Unsaved. Saving changes ${old}.` : `Unsaved. Saving adds a label, and keeps ${old}.`,
    "unsaved",
  ];
}

function draw() {
  if (!work) return;
  const { isCorrection, isUnsaved, isSaving, label, video } = work;
  if ($("sentence").value !== work.query) $("sentence").value = work.query;
  $("sentence").setCustomValidity("");
  say($("state"), ...state());
  // A button that is truly disabled would drop the keyboard's focus.
  $("save").ariaDisabled = Boolean(isSaving || work.isSaved || !(isCorrection || video.id));
  $("save").textContent = isCorrection ? CHANGE : ADD;
  $("save-other").textContent = isCorrection ? ADD : "Change that label instead";
  $("save-other").hidden = !(label && isUnsaved && video.id) || isSaving;
  $("discard").hidden = !isUnsaved || isSaving;
  $("remove").hidden = !work.isSaved;
  $("new").hidden = !work.isSaved || !video.id;
  $("attach").hidden = Boolean(video.id && !work.movedFrom && !work.isSaved) || isSaving;
  drawLabels();
}

// Apart from the rest, so that news from the server cannot overwrite a time that is being typed.
function drawTimes(isForced) {
  for (const end of ["start", "end"]) {
    const input = $(`${end}-time`);
    if (isForced || input.dataset.shown !== String(work[end])) input.value = input.dataset.shown = work[end];
  }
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

for (const end of ["start", "end"]) {
  const input = $(`${end}-time`);
  $(`${end}-here`).onclick = () => setAtPlayhead(end);
  // A half-typed number must not push the other end, so such a time waits until the field is left.
  input.oninput = () => {
    const typed = { start: work.start, end: work.end, [end]: input.valueAsNumber };
    if (!(typed.start >= 0 && typed.start < typed.end && typed.end <= work.video.duration)) return;
    input.dataset.shown = typed[end];
    work.set(typed);
  };
  input.onchange = () => {
    if (!work) return;
    if (Number.isFinite(input.valueAsNumber)) setEnd(end, Math.round(1000 * input.valueAsNumber) / 1000);
    drawTimes(true);
    player.show(work[end]);
  };
}
$("sentence").oninput = () => work.set({ query: $("sentence").value });
$("editor").onsubmit = (event) => {
  event.preventDefault();
  save(work.isCorrection);
};
$("save-other").onclick = () => save(!work.isCorrection);
$("discard").onclick = () => {
  discard(work);
  $("save").focus();
};
$("remove").onclick = () => {
  $("save").focus();
  removeLabel(labels.get(work.label.id));
};
$("new").onclick = startNew;
$("attach").onclick = () => askForVideo(work);

opened.on(() => {
  draw();
  if (work) drawTimes(true);
});
workChanged.on((changed) => {
  if (changed !== work) return;
  draw();
  drawTimes(false);
});
labelsChanged.on(draw);

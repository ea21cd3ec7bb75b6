// Which moment is open. Opening another loses nothing: unsaved work stays among the drafts, and is taken up again.

import { amend, moved, place } from "./address.js";
import { fileName, iou, latest, signal } from "./common.js";
import { drafts, findDraft } from "./drafts.js";
import { labels, labelsChanged, labelsOf } from "./labels.js";
import { findVideo } from "./library.js";
import { notify, notifyFailure, reviewNotice } from "./notice.js";
import { remember, undo } from "./undo.js";
import { Work, workChanged } from "./work.js";

const FIRST_LENGTH = 5; // Seconds, for a moment that no hit suggests.

// The open `Work`, or null.
export let work = null;

// Tells of each opening and closing, and whether the user asked for it just now.
export const opened = signal();

const labelsByHit = new Map(); // A label that was made from a hit stays with it, however far it was adjusted.
const nextRestoring = latest();
let query = ""; // Of the place that was last seen.

export const hitKey = ({ hash, start, end, query }) => JSON.stringify([hash, start, end, place.picture || query]);

export function open(chosen, isAsked = true) {
  const left = work;
  nextRestoring();
  work = chosen;
  if (work) tieToHit(work);
  record();
  opened.emit(isAsked);
  reviewNotice();
  if (left?.isUnsaved && left !== work && !left.isSaving) tellOf(left);
}

export const close = (isAsked = true) => open(null, isAsked);

export function openHit(hit, duration, isAsked) {
  const key = hitKey(hit);
  const video = { id: hit.id, hash: hit.hash, video: hit.video, duration };
  const label = labelOf(hit);
  const fresh = label
    ? Work.of(label, { video, hit: key })
    : new Work({ video, query: place.q, start: hit.start, end: hit.end, hit: key });
  open(findDraft((x) => x.hit === key) ?? correctionOf(label) ?? fresh, isAsked);
}

export function openLabel(label) {
  const isSameVideo = work?.video.id && work.video.hash === label.hash;
  open(correctionOf(label) ?? Work.of(label, { isEdit: true, ...(isSameVideo && { video: work.video }) }));
}

export const openVideo = (video) => open(findDraft((x) => x.video.hash === video.hash) ?? blank(video, 0));

export function blank(video, time) {
  const start = Math.max(Math.min(Math.round(10 * time) / 10, video.duration - 1), 0);
  return new Work({
    video,
    query: place.q,
    start,
    end: Math.min(Math.round(10 * (start + FIRST_LENGTH)) / 10, video.duration),
  });
}

export function discard(draft) {
  const { drop, bringBack } = dropping(draft);
  const what = `the unsaved work in ${fileName(draft.video.video)}`;
  drop();
  remember({ what: `discarding ${what}`, undo: bringBack, redo: drop }, `Discarded ${what}.`);
}

// While the open work is unsaved, that is what the user means, and no saved label.
export function undoLast() {
  if (work?.isSaving) return;
  if (!work?.isUnsaved) return undo();
  const { drop, bringBack } = dropping(work);
  const what = `the unsaved changes in ${fileName(work.video.video)}`;
  const step = { what, undo: drop, redo: bringBack, isOnce: true }; // Once it is back, it is unsaved work again.
  remember(step);
  undo(step);
}

function dropping(draft) {
  let copy;
  return {
    drop() {
      copy = draft.copy();
      draft.revert();
    },
    bringBack() {
      draft = copy;
      draft.set({}); // It is among the drafts again.
      open(draft);
    },
  };
}

// The label that a hit has become, if any. One with another sentence is not it, since the user may want both.
export function labelOf(hit) {
  const plain = ({ query }) => query.toLowerCase().replace(/[\p{P}\s]+$/u, "");
  const isAbout = (label) => (place.picture ? iou(label, hit) > 0.5 : plain(label) === plain(hit));
  const candidates = labelsOf(hit.hash).filter((label) => iou(label, hit) > 0 && isAbout(label));
  return labels.get(labelsByHit.get(hitKey(hit))) ?? candidates.sort((a, b) => iou(b, hit) - iou(a, hit))[0];
}

function tieToHit({ hit, label }) {
  if (hit && label && !labels.has(labelsByHit.get(hit))) labelsByHit.set(hit, label.id);
}

const correctionOf = (label) => label && findDraft((x) => x.label?.id === label.id && x.isCorrection);

function tellOf(left) {
  const failure = left.failure && `Your label on ${fileName(left.video.video)} was not saved. ${left.failure} `;
  const text = `${failure}Your work is kept under Unsaved.`;
  notify(text, {
    action: ["Open", () => open(left)],
    isError: Boolean(left.failure),
    isTrue: () => left.isUnsaved && left !== work,
  });
}

// The address

function fields() {
  if (!work) return { video: "", at: "", label: "", draft: "" };
  const { video, hit, label } = work;
  const [hash, start, end] = JSON.parse(hit) ?? [];
  const isOfThisSearch = hit === hitKey({ hash, start, end, query: place.q });
  const at = hit && (isOfThisSearch || !label) ? `${start}-${end}` : "";
  return { video: video.id ?? "", at, label: label?.id ?? "", draft: work.isUnsaved ? work.key : "" };
}

// Opening a moment adds no step to the history, so that Back leads to the search before.
const record = () => amend(fields());

async function restore() {
  const signal = nextRestoring();
  if (Object.entries(fields()).every(([name, value]) => place[name] === value)) return;
  if (drafts.has(place.draft)) return open(drafts.get(place.draft), false);
  const [start, end] = place.at.split("-").map(Number);
  const label = labels.get(place.label);
  if (label) {
    const hit = start < end ? hitKey({ hash: label.hash, start, end, query: place.q }) : null;
    return open(correctionOf(label) ?? Work.of(label, { hit }), false);
  }
  if (!place.video) return close(false);
  try {
    const video = await findVideo({ id: place.video }, "", signal);
    signal.throwIfAborted();
    if (!video) throw new Error("The folder no longer has it.");
    if (start >= 0 && start < end && start < video.duration) {
      openHit({ ...video, query: place.q, start, end: Math.min(end, video.duration) }, video.duration, false);
    } else open(blank(video, 0), false);
  } catch (error) {
    if (signal.aborted) return;
    close(false);
    notifyFailure("The video in this address cannot be opened.", error);
  }
}

// A new query closes a hit that was only looked at. A video that was chosen by name stays, and takes the new sentence.
function followQuery() {
  nextRestoring();
  if (!work || work.isUnsaved) return;
  if (work.hit) close(false);
  else if (!work.label) work.set({ query: place.q, opened: { ...work.opened, query: place.q } });
}

moved.on((isArrival) => {
  const isNewQuery = query !== (query = `${place.picture} ${place.q}`);
  if (isArrival) restore();
  else if (isNewQuery) followQuery();
});
labelsChanged.on(() => work?.followLabels());
workChanged.on((changed) => {
  tieToHit(changed);
  reviewNotice();
  if (changed === work) record();
  else if (changed.failure) tellOf(changed);
});

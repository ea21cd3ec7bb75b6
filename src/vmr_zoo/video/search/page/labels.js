// The saved labels: a copy of the label file that follows it, and the requests that change it.

import { json, send } from "./api.js";
import { $, fileName, quote, say, signal, times } from "./common.js";
import { library, polled } from "./library.js";
import { notify, notifyFailure } from "./notice.js";
import { forgetSteps, remember } from "./undo.js";

// By id, in the file's order.
export const labels = new Map();
export const labelsChanged = signal();
export let labelFile = "";

let byHash = new Map();
let loaded = ""; // The versions of the file and the folder that the copy shows. A rename changes only the second.
let queue = Promise.resolve();

export const labelsOf = (hash) => (hash && byHash.get(hash)) || [];

// What a user can change in a label.
export const content = ({ query, start, end }) => ({ query: query.trim(), start, end });

export const isSame = (a, b) => a.query.trim() === b.query.trim() && a.start === b.start && a.end === b.end;

export function loadLabels() {
  return inTurn(async () => {
    const versions = `${library.labels_version} ${library.version}`;
    if (versions !== loaded) await read(versions);
  });
}

export async function addLabel(id, videoId, wanted) {
  const label = await put(id, videoId, wanted, null);
  remember({ what: `adding ${named(label)}`, undo: () => erase(label), redo: () => restore(label) });
  return label;
}

// With a `videoId`, the label moves to that video. That cannot be undone, as its former video is mostly missing.
export async function changeLabel(old, wanted, videoId = null) {
  const label = await put(old.id, videoId, wanted, old);
  if (videoId && label.hash !== old.hash) {
    forgetSteps();
    const more = isSame(label, old) ? "" : `, and changed it ${difference(old, label)}`;
    notify(`Moved ${named(old)} to ${fileName(label.video)}${more}.`);
  } else if (!isSame(label, old)) {
    const what = `${named(old)} ${difference(old, label)}`;
    const [undo, redo] = [() => put(old.id, null, old, label), () => put(old.id, null, label, old)];
    remember({ what: `changing ${what}`, undo, redo }, `Changed ${what}.`);
  }
  return label;
}

export async function removeLabel(label) {
  try {
    await erase(label);
    const step = { what: `removing ${named(label)}`, undo: () => restore(label), redo: () => erase(label) };
    remember(step, `Removed ${named(label)}.`);
  } catch (error) {
    notifyFailure(`Could not remove ${named(label)}.`, error);
  }
}

const named = (label) => `${quote(label.query)} in ${fileName(label.video)}`;

function difference(old, label) {
  const sentence = old.query !== label.query && `to ${quote(label.query)}`;
  const window = (old.start !== label.start || old.end !== label.end) && `from ${times(old)} to ${times(label)}`;
  return [sentence, window].filter(Boolean).join(", and ");
}

// The server refuses to touch a label that is no longer so.
const asSeen = (label) => ({ ...content(label), hash: label.hash });

const put = (id, videoId, wanted, was) =>
  write("PUT", id, "", { id: videoId, ...content(wanted), was: was && asSeen(was) });

// A label that has gone already is as the user wants it.
async function erase(label) {
  await write("DELETE", label.id, "", { was: asSeen(label) }).catch((error) => {
    if (error.status !== 404) throw error;
  });
}

// A server that has been restarted no longer remembers the label.
function restore(label) {
  return write("POST", label.id, "/restore").catch((error) => {
    if (error.status !== 404 || !label.video_id) throw error;
    return put(label.id, label.video_id, label, null);
  });
}

function write(method, id, action, body) {
  return inTurn(async () => {
    try {
      const { label } = await send(method, `labels/${encodeURIComponent(id)}${action}`, body);
      if (method === "DELETE") labels.delete(id);
      else labels.set(label.id, label);
      loaded = ""; // Another writer may take the file back to the very version that was loaded.
      changed();
      return label;
    } catch (error) {
      if (error.status === 404 || error.status === 409) await read("");
      throw error;
    }
  });
}

async function read(versions) {
  try {
    const answer = await json("labels");
    labels.clear();
    for (const label of answer.labels) labels.set(label.id, label);
    [labelFile, loaded] = [answer.file, versions];
    say($("label-trouble"), "");
    changed();
  } catch (error) {
    if (!error.isCutOff) say($("label-trouble"), error.message, "error");
    loaded = "";
  }
}

function changed() {
  byHash = new Map();
  for (const label of labels.values())
    (byHash.get(label.hash) ?? byHash.set(label.hash, []).get(label.hash)).push(label);
  for (const group of byHash.values()) group.sort((a, b) => a.start - b.start || a.end - b.end);
  labelsChanged.emit();
}

// One request at a time, so that a slow copy of the file cannot hide a later save.
function inTurn(job) {
  const result = queue.then(job);
  queue = result.catch(() => {});
  return result;
}

polled.on(loadLabels);

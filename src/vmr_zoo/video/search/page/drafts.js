// Unsaved work. The browser stores it at each change, so it outlasts whatever the user does next.

import { token } from "./api.js";
import { quote, signal } from "./common.js";
import { labelsChanged } from "./labels.js";
import { announce, remember } from "./undo.js";
import { Work, workChanged } from "./work.js";

// Folders that are served in turn on one port share a storage. Their tokens tell them apart, but are not to be stored.
const PREFIX = `draft ${[...token].reduce((sum, letter) => (31 * sum + letter.charCodeAt(0)) % 1_000_003, 0)} `;

// Each `Work`, by its key.
export const drafts = new Map();
export const draftsChanged = signal();

const own = new Set(); // The keys of those that this tab has worked on.

export const findDraft = (test) => [...drafts.values()].find(test);

export function discard(work) {
  const fields = JSON.stringify(work);
  work.revert();
  remember(`discarding ${describe(JSON.parse(fields))}`, () => keep(new Work({ ...JSON.parse(fields), key: `${work.key}+` })));
  announce("Discarded the unsaved work.");
}

const describe = ({ query }) => (query.trim() ? quote(query) : "a moment");

function keep(work) {
  if (!work.isUnsaved && !drafts.has(work.key)) return;
  if (work.isUnsaved) drafts.set(work.key, work);
  else drafts.delete(work.key);
  own.add(work.key);
  inStorage((storage) => (work.isUnsaved ? storage.setItem(PREFIX + work.key, JSON.stringify(work)) : storage.removeItem(PREFIX + work.key)));
  draftsChanged.emit();
}

function take(name, text) {
  if (!name?.startsWith(PREFIX)) return;
  const key = name.slice(PREFIX.length);
  if (text) drafts.set(key, new Work(JSON.parse(text)));
  else drafts.delete(key);
  draftsChanged.emit();
}

function inStorage(job) {
  try {
    job(localStorage);
  } catch {
    // The storage is off or full. The work is still in memory, and leaving the page asks first.
  }
}

inStorage((storage) => Object.entries(storage).forEach(([name, text]) => take(name, text)));
addEventListener("storage", (event) => take(event.key, event.newValue));
workChanged.on(keep);
labelsChanged.on(() => drafts.forEach((work) => work.followLabels()));

// A private window forgets its storage, and a server on another port cannot see it.
addEventListener("beforeunload", (event) => {
  if (findDraft((work) => own.has(work.key))) event.preventDefault();
});

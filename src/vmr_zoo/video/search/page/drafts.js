// Unsaved work. The browser stores it at each change, so it outlasts whatever the user does next.

import { token } from "./api.js";
import { newId, signal } from "./common.js";
import { labelsChanged } from "./labels.js";
import { Work, workChanged } from "./work.js";

// Folders that are served in turn on one port share a storage. Their tokens tell them apart, but are not to be stored.
const PREFIX = `draft ${[...token].reduce((sum, letter) => (31 * sum + letter.charCodeAt(0)) % 1_000_003, 0)} `;

// Each `Work`, by its key.
export const drafts = new Map();
export const draftsChanged = signal();

const own = new Set(); // The keys of those that this tab has worked on, also before a reload.
let isMirroring = false;

// Only among this tab's own. Another tab's is opened from the list alone, so that it is never taken over unawares.
export const findDraft = (test) => [...drafts.values()].find((work) => own.has(work.key) && test(work));

function keep(work) {
  const name = PREFIX + work.key;
  if (work.isUnsaved) drafts.set(work.key, work);
  else if (drafts.delete(work.key))
    work.key = newId(); // Two tabs that shared this draft now go their own ways.
  else return;
  if (!isMirroring) {
    if (work.isUnsaved) own.add(work.key);
    inStorage(() => {
      if (work.isUnsaved) localStorage.setItem(name, JSON.stringify(work));
      else localStorage.removeItem(name);
      sessionStorage.setItem(PREFIX, JSON.stringify([...own].filter((key) => drafts.has(key))));
    });
  }
  draftsChanged.emit();
}

// All tabs have the same drafts, so one that is open in two of them changes in both.
function mirror(name, text) {
  if (!name?.startsWith(PREFIX)) return;
  const known = drafts.get(name.slice(PREFIX.length));
  isMirroring = true;
  try {
    if (!text) known?.revert();
    else if (known) known.set(JSON.parse(text));
    else keep(new Work(JSON.parse(text)));
  } finally {
    isMirroring = false;
  }
}

function inStorage(job) {
  try {
    job();
  } catch {
    // The storage is off or full. The work is still in memory, and leaving the page asks first.
  }
}

inStorage(() => {
  for (const key of JSON.parse(sessionStorage.getItem(PREFIX)) ?? []) own.add(key);
  for (const [name, text] of Object.entries(localStorage)) mirror(name, text);
});
addEventListener("storage", (event) => mirror(event.key, event.newValue));
workChanged.on(keep);
labelsChanged.on(() => drafts.forEach((work) => work.followLabels()));

// A private window forgets its storage, and a server on another port cannot see it.
addEventListener("beforeunload", (event) => {
  if (findDraft(() => true)) event.preventDefault();
});

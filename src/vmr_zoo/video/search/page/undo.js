// The steps that can be taken back, and those that have been and can be done again, last first.
//
// A step has `undo` and `redo`, and `what`, which completes "Undo ...". One that `isOnce` ends with its redo.

import { signal } from "./common.js";
import { notify, notifyFailure } from "./notice.js";

export const stepsChanged = signal();

const done = [];
const undone = []; // A new step does not empty it, since a label may have been undone unnoticed.
const UNDO = { verb: "undo", past: "Undid", from: done, to: undone, back: (step) => ["Redo", () => redo(step)] };
const REDO = { verb: "redo", past: "Redid", from: undone, to: done, back: (step) => ["Undo", () => undo(step)] };
let queue = Promise.resolve();

export const lastStep = () => done.at(-1);

// With `news`, the user is told of it, and offered the way back.
export function remember(step, news) {
  done.push(step);
  stepsChanged.emit();
  if (news) notify(news, { action: REDO.back(step) });
}

// After something that cannot be undone, Undo must not take back the step before it in its place.
export function forgetSteps() {
  done.length = 0;
  stepsChanged.emit();
}

export const undo = (step) => (queue = queue.then(() => take(UNDO, step)));

export const redo = (step) => (queue = queue.then(() => take(REDO, step)));

async function take({ verb, past, from, to, back }, step = from.at(-1)) {
  if (!from.includes(step)) return;
  try {
    await step[verb]();
    const isKept = !(step.isOnce && to === done);
    if (isKept) to.push(step);
    notify(`${past} ${step.what}.`, { action: isKept ? back(step) : [] });
  } catch (error) {
    notifyFailure(`Could not ${verb} ${step.what}.`, error);
    // A label that someone else has changed would bar the way to the earlier steps for good.
    if (![404, 409, 410].includes(error.status)) return;
  }
  if (from.includes(step)) from.splice(from.indexOf(step), 1);
  stepsChanged.emit();
}

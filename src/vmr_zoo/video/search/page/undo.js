// The steps that can be taken back, last first.

import { $, isTyping } from "./common.js";
import { notify, notifyFailure } from "./notice.js";

const steps = [];
let queue = Promise.resolve();

// `what` completes "Undo ...", and `revert` does it.
export function remember(what, revert) {
  steps.push({ what, revert });
  draw();
}

// Say that the last step was done, with the way back.
export function announce(text) {
  const step = steps.at(-1);
  notify(text, { action: ["Undo", () => undo(step)] });
}

function undo(step) {
  queue = queue.then(() => revert(step ?? steps.at(-1)));
}

async function revert(step) {
  if (!steps.includes(step)) return;
  try {
    await step.revert();
    notify(`Undid ${step.what}.`);
  } catch (error) {
    notifyFailure(`Could not undo ${step.what}.`, error);
    // A label that someone else has changed would bar the way to the earlier steps for good.
    if (![404, 409, 410].includes(error.status)) return;
  }
  steps.splice(steps.indexOf(step), 1);
  draw();
}

function draw() {
  $("undo").disabled = !steps.length;
  $("undo").title = steps.length ? `Undo ${steps.at(-1).what}` : "";
}

$("undo").onclick = () => undo();
addEventListener("keydown", (event) => {
  if (event.key === "z" && (event.ctrlKey || event.metaKey) && !isTyping(event)) undo();
});

// The page's address, which holds the search, its options, the view and the open moment.

import { token } from "./api.js";
import { signal } from "./common.js";

const FIELDS = ["q", "picture", "length", "hide_weak", "hits", "view", "video", "at", "label", "draft"];

// Each field is a string, and an empty one has its default.
export let place = read();

// Tells of a new place, and whether Back, Forward or loading the page led there.
export const moved = signal();

// Go to a place, from which Back returns.
export function go(changes) {
  write("pushState", changes);
  moved.emit(false);
}

// Add to the present place what the page already shows.
export const amend = (changes) => write("replaceState", changes);

export function arrive() {
  place = read();
  moved.emit(true);
}

function read() {
  const given = new URLSearchParams(location.search);
  return Object.fromEntries(FIELDS.map((name) => [name, given.get(name) ?? ""]));
}

function write(method, changes) {
  if (Object.entries(changes).every(([name, value]) => place[name] === value)) return;
  place = { ...place, ...changes };
  history[method](
    null,
    "",
    `?${new URLSearchParams(Object.entries({ token, ...place }).filter(([, value]) => value))}`,
  );
}

addEventListener("popstate", arrive);

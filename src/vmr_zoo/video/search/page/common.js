// The few helpers that every part of the page needs. A user's text enters the page only as text, never as markup.

export const $ = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export const button = (text, onclick, properties) => make("button", { type: "button", onclick, ...properties }, text);

// `kind` is "", "busy", "good", "unsaved" or "error". A screen reader repeats whatever is written, changed or not.
export function say(element, text, kind = "") {
  if (element.textContent !== text) element.textContent = text;
  element.dataset.kind = kind;
}

// Show the items in `parent`. One whose key is there already keeps its element, and so its focus and its picture.
export function list(parent, items, keyOf, build) {
  const old = new Map([...parent.children].map((x) => [x.dataset.key, x]));
  const elements = items.map((item) => {
    const key = JSON.stringify(keyOf(item));
    const element = old.get(key) ?? build(item);
    old.delete(key);
    element.dataset.key = key;
    return element;
  });
  old.forEach((x) => x.remove());
  elements.forEach((x, n) => parent.children[n] === x || parent.insertBefore(x, parent.children[n] ?? null));
  return elements;
}

// How a module tells the others of a change, without knowing them.
export function signal() {
  const listeners = [];
  return { on: (listener) => listeners.push(listener), emit: (...values) => listeners.forEach((x) => x(...values)) };
}

// Each call aborts the one before, and gives the signal for its own request.
export function latest() {
  let controller;
  return () => {
    controller?.abort();
    return (controller = new AbortController()).signal;
  };
}

export const newId = () =>
  [...crypto.getRandomValues(new Uint8Array(8))].map((x) => x.toString(16).padStart(2, "0")).join("");

export const isTyping = (event) => event.target.matches?.("input:not([type=checkbox])");

// Times

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// Of two spans, each with a start and an end. It is positive only if they overlap.
export const iou = (a, b) =>
  (Math.min(a.end, b.end) - Math.max(a.start, b.start)) / (Math.max(a.end, b.end) - Math.min(a.start, b.start));

export function clock(seconds) {
  const tenths = Math.round(10 * seconds);
  const [hours, minutes] = [Math.floor(tenths / 36000), Math.floor(tenths / 600) % 60];
  const rest = ((tenths % 600) / 10).toFixed(1).padStart(4, "0");
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${rest}` : `${minutes}:${rest}`;
}

export const times = ({ start, end }) => `${clock(start)} – ${clock(end)}`;

// Words

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export function quote(text, most = 60) {
  const letters = [...text];
  return `“${letters.length > most ? `${letters.slice(0, most).join("").trimEnd()}…` : text}”`;
}

export const fileName = (path) => path.split("/").pop();

// A path wraps and is never cut short, since any part of it may be the one that tells two videos apart.
export function showPath(element, path) {
  const name = fileName(path);
  if (element.textContent === path) return element;
  const folders = path
    .split("/")
    .slice(0, -1)
    .flatMap((folder) => [`${folder}/`, make("wbr")]);
  element.replaceChildren(make("span", { className: "folder" }, ...folders), name);
  return element;
}

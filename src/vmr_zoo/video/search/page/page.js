// The search form and its results.

import { $, address, ask, clock, download, say, stem } from "./api.js";
import { closeViewer, openViewer, shownHit, withProgress } from "./viewer.js";

const HITS = 12;
const library = ask("library").then((response) => response.json());
let image = null; // The file that is searched for in place of a sentence.
let request = null; // The arguments of `ask` that gave the results on the page.
let answer = null;
let pending = null;

async function search() {
  const text = image ? image.name : $("query").value.trim();
  if (!text) return $("query").focus();
  pending?.abort();
  const { signal } = (pending = new AbortController());
  const asked = [{ q: text, top_k: HITS, length: $("length").value }, image ? { method: "POST", body: image } : {}];
  history.replaceState(null, "", image ? location.pathname : `?${new URLSearchParams({ q: text })}`);
  say($("status"), "Searching…", "busy");
  $("hits").ariaBusy = "true";
  try {
    answer = await (await ask("search", asked[0], { ...asked[1], signal })).json();
    request = asked;
    show();
  } catch (error) {
    if (signal.aborted) return;
    answer = null;
    show();
    say($("status"), error.message, "error");
  }
  $("hits").ariaBusy = "false";
}

function show() {
  const hits = (answer?.hits ?? []).filter((hit) => !(hit.weak && $("strong").checked));
  closeViewer();
  $("hits").replaceChildren(...hits.map(card));
  $("csv").hidden = !hits.length;
  if (answer) say($("status"), summary(hits, `“${request[0].q}”`));
}

function summary(hits, query) {
  if (!hits.length) return `Nothing matches ${query} well. Try other words${answer.hits.length ? ", or show the weak matches" : ""}.`;
  if (hits.every((hit) => hit.weak)) return `Nothing matches ${query} well. These are the nearest moments.`;
  return `${hits.length === 1 ? "The best moment" : `The ${hits.length} best moments`} for ${query}.`;
}

function card(hit) {
  const item = $("card").content.cloneNode(true);
  const part = (selector) => item.querySelector(selector);
  const button = part("button");
  part("img").src = address(`videos/${hit.id}/thumbnail`, { time: (hit.start + hit.end) / 2 });
  part(".name").textContent = button.title = hit.video;
  part(".when").textContent = `${clock(hit.start)} – ${clock(hit.end)}`;
  part(".score").textContent = hit.score.toFixed(2);
  button.classList.toggle("weak", hit.weak);
  button.onclick = async () => {
    document.querySelector("[aria-current]")?.removeAttribute("aria-current");
    button.ariaCurrent = "true";
    openViewer(hit, answer.videos[hit.id], await library, request[1].body ? "" : hit.query);
  };
  return item;
}

// An export has the moments that the page shows.
const exported = (parameters) =>
  ask("search", { ...request[0], ...($("strong").checked && { hide_weak: "" }), ...parameters }, request[1]);

$("search").onsubmit = (event) => {
  event.preventDefault();
  if ($("query").value.trim()) image = null;
  search();
};
$("pick").onclick = () => $("image").click();
$("image").onchange = () => {
  [image] = $("image").files;
  $("query").value = $("image").value = "";
  search();
};
$("strong").onchange = show;
$("csv").onclick = () =>
  exported({ format: "csv" })
    .then((response) => download(response, "moments.csv"))
    .catch((error) => say($("status"), error.message, "error"));
$("vtt").onclick = () =>
  withProgress($("vtt"), "Exporting…", async () => {
    const hit = shownHit();
    await download(await exported({ format: "vtt", video: hit.id }), `${stem(hit.video)}.vtt`);
  });

library.then(
  ({ name, videos, seconds, has_model }) => {
    const length = seconds < 3600 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
    $("library").textContent = `${name} · ${videos.toLocaleString()} ${videos === 1 ? "video" : "videos"} · ${length}`;
    $("length-field").hidden = has_model;
  },
  (error) => say($("status"), error.message, "error"),
);
$("query").value = new URLSearchParams(location.search).get("q") ?? "";
search();

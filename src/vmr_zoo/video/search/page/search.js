// The search that the address describes, and the server's answer to it.

import { moved, place } from "./address.js";
import { blob, json } from "./api.js";
import { clamp, latest, signal } from "./common.js";
import { findVideo, folderChanged, library, reconnected } from "./library.js";
import { findPicture } from "./pictures.js";

export const PAGE = 12;

export const search = {
  picture: null, // Its name and content, in a search by picture.
  answer: null, // Always to the present query. While more hits load, it has the first ones.
  newer: null, // An answer that waits to be shown, since the folder has changed.
  error: null,
  isLoading: false,
};
export const searchChanged = signal();

const next = latest();
let asked = {}; // The query and the number of hits that were last asked for.

export const hitCount = () => clamp(parseInt(place.hits) || PAGE, 1, library.most_hits);

export function showNewer() {
  if (search.newer) update({ answer: search.newer, newer: null });
}

// The hits that the page shows, or is about to. Excel reads UTF-8 only after a byte order mark.
export async function exportCsv() {
  showNewer();
  const csv = await blob("search", ...(await request({ format: "csv", ...(place.hide_weak && { hide_weak: "" }) })));
  return new Blob(["\ufeff", csv], { type: "text/csv" });
}

function update(changes) {
  Object.assign(search, changes);
  searchChanged.emit();
}

async function request(more, signal) {
  const parameters = { q: place.q, top_k: hitCount(), length: library.has_model ? "" : place.length, ...more };
  if (!place.picture) return [parameters, { signal }];
  const picture = await findPicture(place.picture);
  signal?.throwIfAborted();
  if (!picture)
    throw new Error(
      "This search was by a picture, which a link cannot carry. Choose, drop or paste the picture again.",
    );
  if (!search.picture) update({ picture });
  return [
    { ...parameters, q: picture.name },
    { method: "POST", body: picture.content, signal },
  ];
}

function follow() {
  const wanted = { query: JSON.stringify([place.q, place.picture, place.length]), hits: hitCount() };
  const isSameQuery = wanted.query === asked.query;
  if (isSameQuery && wanted.hits === asked.hits && !search.error) return searchChanged.emit();
  if (!isSameQuery) Object.assign(search, { answer: null, picture: null });
  asked = wanted;
  load();
}

async function load() {
  const signal = next();
  update({ newer: null, error: null, isLoading: Boolean(place.q || place.picture) });
  if (!search.isLoading) return;
  try {
    update({ answer: await json("search", ...(await request({}, signal))), isLoading: false });
  } catch (error) {
    if (!signal.aborted) update({ error, isLoading: false });
  }
}

// The hits that are shown keep their places, with today's names, and the new answer waits beside them.
async function refresh() {
  if (!search.answer || search.isLoading || search.error) return load();
  const [signal, { answer }] = [next(), search];
  try {
    const newer = await json("search", ...(await request({}, signal)));
    const today = new Map(newer.hits.map((hit) => [hit.id, hit]));
    for (const { id } of answer.hits) if (!today.has(id)) today.set(id, await findVideo({ id }, "", signal));
    signal.throwIfAborted();
    const hits = answer.hits.map((hit) => ({
      ...hit,
      video: today.get(hit.id)?.video ?? hit.video,
      isGone: !today.get(hit.id),
    }));
    const outline = (hits) => JSON.stringify(hits.map(({ id, start, end }) => [id, start, end]));
    update(
      outline(hits) === outline(newer.hits) ? { answer: newer, newer: null } : { answer: { ...answer, hits }, newer },
    );
  } catch (error) {
    if (!signal.aborted) update({ error });
  }
}

moved.on(() => library && follow());
folderChanged.on(refresh);
reconnected.on(() => search.error && load());

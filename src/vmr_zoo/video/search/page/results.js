// The hits, as cards.

import { go, place } from "./address.js";
import { download } from "./api.js";
import { hitKey, labelOf, opened, openHit, work } from "./chosen.js";
import { $, count, iou, list, make, quote, say, showPath, times } from "./common.js";
import { draftsChanged, findDraft } from "./drafts.js";
import { labelsChanged, labelsOf } from "./labels.js";
import { library } from "./library.js";
import { notifyFailure } from "./notice.js";
import { card } from "./rows.js";
import { exportCsv, hitCount, PAGE, search, searchChanged, showNewer } from "./search.js";

let firstOfMore = null; // The card that takes the focus when it has come.

function draw() {
  if (!library) return;
  const { answer, isLoading, newer } = search;
  const all = answer?.hits.slice(0, hitCount()) ?? [];
  const hits = all.filter((hit) => !(hit.weak && place.hide_weak));
  const cards = list(
    $("hits"),
    hits,
    (hit) => [hit.id, hit.start, hit.end],
    (hit) => card(hit.id, (hit.start + hit.end) / 2),
  );
  cards.forEach((item, n) => fill(item.firstElementChild, hits[n], answer.videos[hits[n].id].duration));
  $("hits").ariaBusy = isLoading;
  say($("status"), ...status(hits));
  $("hint").hidden = !(all.length && all.every((hit) => hit.weak)) || Boolean(place.picture) || isLoading;
  list($("notes"), answer?.notes ?? [], String, (note) => make("li", {}, note));
  $("newer").hidden = !newer;
  $("csv").hidden = !hits.length && !isLoading;
  const mayHaveMore =
    all.length === hitCount() && hitCount() < library.most_hits && !(place.hide_weak && all.at(-1).weak);
  $("more").hidden = !mayHaveMore || isLoading;
  if (isLoading || firstOfMore === null) return;
  if (document.activeElement === document.body) cards[firstOfMore]?.firstElementChild.focus({ preventScroll: true });
  firstOfMore = null;
}

function status(hits) {
  if (search.isLoading) return ["Searching…", "busy"];
  if (search.error) return [search.error.message, "error"];
  if (!library.videos) return ["The folder has no videos. Those that you copy into it appear here."];
  if (!search.answer) return ["Type a sentence, such as “a dog jumps into the lake”, or drop or paste a picture."];
  const query = search.picture ? `the picture ${quote(search.picture.name)}` : quote(place.q);
  if (!hits.length)
    return [
      `Nothing matches ${query} well. Try other words${search.answer.hits.length ? ", or show the weak matches" : ""}.`,
    ];
  if (hits.every((hit) => hit.weak)) return [`Nothing matches ${query} well. These are the nearest moments.`];
  return [`${hits.length === 1 ? "The best moment" : `The ${hits.length} best moments`} for ${query}.`];
}

function fill(element, hit, duration) {
  const part = (selector) => element.querySelector(selector);
  const [key, own] = [hitKey(hit), labelOf(hit)];
  const [first, ...others] = new Set([
    ...(own ? [own] : []),
    ...labelsOf(hit.hash).filter((label) => iou(label, hit) > 0),
  ]);
  const elsewhere = labelsOf(hit.hash).length;
  showPath(part(".name"), hit.video);
  say(part(".when"), times(hit));
  say(part(".score"), hit.score.toFixed(2));
  part(".score").title = `The score: 0 is no match, and 1 a clear one. Under ${library.weak_below} it is weak.`;
  say(
    part(".labelled"),
    first ? `${times(first)}${others.length ? ` +${others.length}` : ""}\n${quote(first.query, 45)}` : "",
  );
  say(part(".elsewhere"), !first && elsewhere ? `${count(elsewhere, "label")} elsewhere in it` : "");
  part(".mark.weak").hidden = !hit.weak;
  part(".mark.missing").hidden = !hit.isGone;
  part(".mark.unsaved").hidden = !findDraft((x) => x.hit === key);
  element.classList.toggle("faded", Boolean(hit.weak || hit.isGone));
  element.disabled = Boolean(hit.isGone);
  element.ariaCurrent = work?.hit === key ? "true" : null;
  element.onclick = () => openHit(hit, duration);
}

// Cards do not move under someone who is working with them.
function offerNewer() {
  const isInUse = search.answer?.hits.length && (work || $("hits").matches(":hover"));
  if (search.newer && !isInUse) showNewer();
  else draw();
}

$("more").onclick = () => {
  firstOfMore = $("hits").children.length;
  go({ hits: String(Math.min(hitCount() + Math.min(hitCount(), 4 * PAGE), library.most_hits)) });
};
$("show-newer").onclick = showNewer;
$("csv").onclick = () =>
  exportCsv().then(
    (content) => download(content, "moments.csv"),
    (error) => notifyFailure("Could not export the moments.", error),
  );

searchChanged.on(offerNewer);
for (const news of [opened, labelsChanged, draftsChanged]) news.on(draw);

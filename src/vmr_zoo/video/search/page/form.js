// The search form. It only changes the address, which the search follows.

import { go, moved, place } from "./address.js";
import { $, isTyping } from "./common.js";
import { library, polled } from "./library.js";
import { notifyFailure } from "./notice.js";
import { keepPicture } from "./pictures.js";
import { search, searchChanged } from "./search.js";

let shownPicture = null;

function submit(query) {
  const isSame = query.q === place.q && query.picture === place.picture;
  go({ ...query, length: $("length").value, hits: isSame ? place.hits : "", view: "" });
}

function submitTyped() {
  const q = $("query").value.trim();
  if (q || place.picture) submit({ q, picture: q ? "" : place.picture });
  else go({ length: $("length").value });
}

async function submitPicture(file) {
  try {
    const picture = await keepPicture(file);
    $("query").value = "";
    submit({ q: "", picture });
  } catch (error) {
    notifyFailure("The picture cannot be read.", error);
  }
}

function showPicture() {
  if (search.picture === shownPicture) return;
  shownPicture = search.picture;
  const image = $("picture").querySelector("img");
  URL.revokeObjectURL(image.src);
  $("picture").hidden = !shownPicture;
  $("query").placeholder = shownPicture ? "Or type" : "Describe a moment";
  if (!shownPicture) return image.removeAttribute("src");
  Object.assign(image, {
    src: URL.createObjectURL(shownPicture.content),
    alt: shownPicture.name,
    title: shownPicture.name,
  });
}

$("search").onsubmit = (event) => {
  event.preventDefault();
  if (!$("query").value.trim() && !place.picture) return $("query").focus();
  submitTyped();
};
$("length").onchange = () => $("length").reportValidity() && submitTyped();
$("hide-weak").onchange = () => go({ hide_weak: $("hide-weak").checked ? "1" : "" });

$("pick").onclick = () => $("image").click();
$("image").onchange = async () => {
  if ($("image").files.length) await submitPicture($("image").files[0]);
  $("image").value = ""; // So that the same file can be chosen again.
};
$("drop-picture").onclick = () => {
  go({ picture: "", hits: "" });
  $("query").focus();
};
document.onpaste = (event) => {
  const file = [...event.clipboardData.files].find((x) => x.type.startsWith("image/"));
  // A word processor copies its text as a picture too.
  if (!file || (isTyping(event) && event.clipboardData.getData("text/plain"))) return;
  event.preventDefault();
  submitPicture(file);
};
document.ondragover = (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
};
document.ondrop = (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  submitPicture(event.dataTransfer.files[0]);
};

function fill() {
  $("query").value = place.q;
  $("length").value = place.length;
  $("hide-weak").checked = Boolean(place.hide_weak);
}

fill();
addEventListener("popstate", fill);
moved.on(() => (document.title = place.q ? `${place.q} · vmr-zoo` : "vmr-zoo"));
polled.on(() => ($("length-field").hidden = library.has_model));
searchChanged.on(showPicture);

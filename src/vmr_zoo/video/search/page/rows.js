// The pieces that several lists share: a video's card, a label's row, and the buttons that turn pages.

import { address } from "./api.js";
import { openLabel } from "./chosen.js";
import { $, button, make, say, showPath, times } from "./common.js";
import { removeLabel } from "./labels.js";
import { folderChanged, reconnected } from "./library.js";

export function card(videoId, time) {
  const item = $("card").content.firstElementChild.cloneNode(true);
  const image = item.querySelector("img");
  image.src = address(`videos/${videoId}/thumbnail`, { time });
  image.onerror = image.onload = (event) => image.classList.toggle("failed", event.type === "error");
  return item;
}

// `moment` has a sentence and times. `details` go under them, and `actions` beside.
export function row(moment, onclick, details, actions) {
  const parts = [
    make("span", { className: "sentence" }, moment.query || "(no sentence)"),
    make("span", { className: "when" }, times(moment)),
  ];
  const main = button("", onclick, { className: "open", title: moment.query });
  main.append(...parts, ...details);
  return make("li", {}, main, ...actions);
}

export const pathOf = (video) => showPath(make("span", { className: "name" }), video);

export function labelRow(label, namesVideo) {
  const details = namesVideo ? [pathOf(label.video)] : [];
  if (namesVideo && !label.video_id) details.push(make("span", { className: "mark missing" }, "video missing"));
  const remove = button("Remove", () => removeLabel(label), {
    className: "quiet remove",
    ariaLabel: `Remove ${label.query}`,
  });
  return row(label, () => openLabel(label), details, [remove]);
}

export class Pager {
  offset = 0;

  constructor(element, size, onturn) {
    const turn = (direction) => () => {
      this.offset += direction * size;
      onturn();
      element.parentElement.scrollIntoView({ block: "start" });
    };
    Object.assign(this, { element, size });
    element.append(
      button("Previous", turn(-1), { className: "previous" }),
      make("span"),
      button("Next", turn(1), { className: "next" }),
    );
  }

  // A list that has shrunk may no longer reach the page that was shown.
  fit(total) {
    const [previous, text, next] = this.element.children;
    this.offset = Math.max(Math.min(this.offset, (Math.ceil(total / this.size) - 1) * this.size), 0);
    const [first, last, all] = [this.offset + 1, Math.min(this.offset + this.size, total), total].map((x) =>
      x.toLocaleString("en"),
    );
    this.element.hidden = total <= this.size;
    previous.disabled = this.offset === 0;
    next.disabled = this.offset + this.size >= total;
    say(text, `${first}–${last} of ${all}`);
  }
}

for (const news of [reconnected, folderChanged]) {
  news.on(() => document.querySelectorAll("img.failed").forEach((image) => image.setAttribute("src", image.src)));
}

// A moment with its sentence, as the editor holds it, and what saving it does.

import { fileName, iou, newId, quote, signal, times } from "./common.js";
import { addLabel, changeLabel, content, isSame, labels, labelsOf } from "./labels.js";

// Tells of each change to a `Work`, whether or not it is the open one.
export const workChanged = signal();

// The panel asks the server for the true duration.
const videoOf = (label) => ({ id: label.video_id, hash: label.hash, video: label.video, duration: label.end });

export class Work {
  key = newId(); // Its name among the drafts.
  newId = newId(); // For the label that it may become. It outlasts a failure, so that a second try cannot make two.
  video; // Its id, hash, path (as `video`) and duration. The id is null while the folder lacks it.
  query;
  start;
  end;
  opened; // The sentence and times before the user changed them.
  hit = null; // The key of the hit that it was opened from.
  label = null; // The saved label that it began as, as it was then.
  isEdit = false; // The user chose that label, and did not just save it or come upon it.
  movedFrom = null; // If the user gave it another video: its video, label and hit before that.
  isWanted = false; // Save was pressed, and has not succeeded.
  failure = "";
  #isSaving = false;

  constructor(fields) {
    Object.assign(this, { opened: content(fields) }, fields);
  }

  static of(label, fields) {
    return new Work({ video: videoOf(label), ...content(label), label, ...fields });
  }

  // It shares no id with this one, which may yet become a label of its own.
  copy() {
    return new Work({ ...this, key: newId(), newId: newId() });
  }

  get isSaving() {
    return this.#isSaving;
  }

  get isUnsaved() {
    return this.isWanted || this.movedFrom !== null || !isSame(this, this.opened);
  }

  get isSaved() {
    return this.label !== null && this.label.hash === this.video.hash && !this.isUnsaved;
  }

  // What Save does with the label: "change" it, leave it and "add" another, or "ask". Spelling cannot tell a corrected
  // sentence from another one: "locks" and "unlocks" are as close as a typing error.
  get intent() {
    if (!this.label) return "add";
    if (this.movedFrom) return "change";
    if (iou(this, this.label) <= (this.isEdit ? 0 : 0.5)) return "add";
    return this.isEdit || this.query.trim() === this.label.query.trim() ? "change" : "ask";
  }

  get isCorrection() {
    return this.intent === "change";
  }

  set(changes) {
    Object.assign(this, changes);
    workChanged.emit(this);
    if (!this.isUnsaved && this.#isOutdated) this.followLabels();
  }

  revert() {
    this.set({ ...this.opened, ...this.movedFrom, isWanted: false, movedFrom: null, failure: "" });
  }

  // Nothing is saved yet: the user first sees the moment in the chosen video.
  moveTo(video) {
    const end = Math.min(this.end, video.duration);
    const start = this.start < end ? this.start : Math.max(end - (this.end - this.start), 0);
    const movedFrom = this.movedFrom ?? { video: this.video, label: this.label, hit: this.hit };
    this.set({ video, start, end, label: this.isCorrection ? this.label : null, hit: null, movedFrom, failure: "" });
  }

  // The user may go on editing, or open something else, while this waits.
  async save(isCorrection) {
    const sent = content(this);
    this.#isSaving = true;
    this.set({ isWanted: true, failure: "" });
    try {
      const label = isCorrection
        ? await changeLabel(this.label, sent, this.movedFrom ? this.video.id : null)
        : await addLabel(this.newId, this.video.id, sent);
      this.#isSaving = false;
      this.#become(label, isSame(this, sent));
    } catch (error) {
      this.#isSaving = false;
      this.set(isCorrection && this.#isOutdated ? this.#conflict() : { failure: error.message });
    }
  }

  // Take in what has happened to its label: an undo, or a change from another tab. Unsaved work stays as it is.
  followLabels() {
    if (this.#isSaving) return;
    const made = labels.get(this.newId); // A save can take effect though its answer is lost.
    const stored = labels.get(this.label?.id);
    const twin = labelsOf(this.video.hash).find((label) => isSame(label, this) && (!this.label || label === stored));
    if (made) this.#become(made, !this.isUnsaved);
    else if (twin && (this.isUnsaved || !this.label)) this.#become(twin, true);
    else if (this.isUnsaved || !this.#isOutdated) return;
    else if (stored) this.#become(stored, true);
    else this.set({ label: null, isEdit: false });
  }

  get #isOutdated() {
    const stored = labels.get(this.label?.id);
    return this.label !== null && !(stored && isSame(stored, this.label) && stored.hash === this.label.hash);
  }

  // Once the user has been told, the next save goes by the file as it is now.
  #conflict() {
    const label = labels.get(this.label.id) ?? null;
    if (!label) return { label, failure: "The label has been removed meanwhile." };
    if (label.hash !== this.label.hash && label.hash !== this.video.hash)
      return { label: null, failure: `The label has been moved meanwhile, to ${fileName(label.video)}.` };
    return {
      label,
      opened: content(label),
      failure: `The label has been changed meanwhile, to ${quote(label.query)} at ${times(label)}.`,
    };
  }

  #become(label, takesContent) {
    const state = {
      label,
      opened: content(label),
      newId: newId(),
      isEdit: false,
      movedFrom: null,
      isWanted: false,
      failure: "",
    };
    const elsewhere = label.hash !== this.video.hash && { video: videoOf(label), hit: null };
    this.set({ ...state, ...elsewhere, ...(takesContent && content(label)) });
  }
}

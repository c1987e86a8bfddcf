// One open video: its marks, the model's guesses around them, and what can be undone.

import { api } from "./api.js";
import { applied, changesFor, inverse, over, piecesOf, runs, within } from "./edits.js";
import { sentence } from "./page.js";

/**
 * @import { Change, Details, Doubt, Guess, Mark, Span } from "./api.js"
 * @import { View } from "./edits.js"
 * @import { Outbox } from "./outbox.js"
 */

const POLL_MILLISECONDS = 2000;

export class Session {
  /** @type {Doubt[]} */
  doubts = [];
  /** @type {Change[][]} */
  done = [];
  /** @type {Change[][]} */
  undone = [];
  /** Why the guesses may be out of date. */
  trouble = "";
  onchange = () => {};
  /** Hears that someone else has changed the marks. */
  onforeign = () => {};
  /** @type {Guess[]} */
  #guesses = [];
  /** The marks that the guesses were made for. @type {string | null} */
  #guessedFor = null;
  #guessing = false;
  #everGuided = false;
  #saves = 0;
  #outbox;
  #timer;

  /** @param {string} key @param {Details} details @param {Outbox} outbox */
  constructor(key, details, outbox) {
    this.key = key;
    this.details = details;
    this.#outbox = outbox;
    outbox.onsaved = (saved, now) => {
      if (saved !== key) return;
      this.#saves++;
      this.details = now;
      this.#changed();
    };
    outbox.onaltered = (altered) => {
      if (altered !== key) return;
      [this.done, this.undone] = [[], []];
      this.#changed();
    };
    this.#timer = setInterval(() => this.#poll(), POLL_MILLISECONDS);
    this.#guess();
  }

  close() {
    clearInterval(this.#timer);
    this.onchange = this.onforeign = this.#outbox.onsaved = this.#outbox.onaltered = () => {};
  }

  /** What is saved, with what is on its way. */
  get marks() {
    const pending = this.#outbox.pending(this.key);
    return pending.reduce((marks, e) => applied(marks, e.changes, e.who), this.details.marks);
  }

  /** @returns {View} */
  get view() {
    const { duration, fps, phases, unguided } = this.details;
    const pieces = piecesOf(this.marks, unguided ? null : this.#guesses, duration);
    return { pieces, sample: 1 / fps, guided: !unguided, phases };
  }

  /** Whether the guesses have yet to follow the marks. */
  get stale() {
    return !this.details.unguided && this.#guessedFor !== outline(this.marks);
  }

  /**
   * Make the strokes a person's word. One with no phase bares what the user's own files say.
   * @param {Span[]} strokes @returns {boolean} Whether anything changed
   */
  vouch(strokes) {
    const bared = strokes.flatMap((each) =>
      each.phase ? [] : within(this.details.original, each),
    );
    // What is said in sight of a guess may lean towards it, so the scores leave it out.
    const source = this.#everGuided ? "reviewed" : "manual";
    const changes = changesFor(over(/** @type {Span[]} */ (bared), strokes), this.marks, source);
    if (!changes.length) return false;
    this.done.push(changes);
    this.undone = [];
    this.#send(changes);
    return true;
  }

  undo() {
    this.#revert(this.done, this.undone);
  }

  redo() {
    this.#revert(this.undone, this.done);
  }

  /** After an update, the same marks give other guesses. */
  async renew() {
    this.#guessedFor = null;
    await this.#poll();
  }

  /** @param {Change[][]} from @param {Change[][]} to */
  #revert(from, to) {
    const changes = from.pop();
    if (!changes) return;
    to.push(inverse(changes));
    this.#send(inverse(changes));
  }

  /** @param {Change[]} changes */
  #send(changes) {
    this.#outbox.add(this.key, changes);
    this.#changed();
  }

  #changed() {
    if (this.details.unguided) [this.#guesses, this.doubts, this.#guessedFor] = [[], [], null];
    this.#guess();
    this.onchange();
  }

  async #poll() {
    const saves = this.#saves;
    const details = await api.details(this.key).catch(() => null);
    // An answer that a save has overtaken is older than what is shown.
    if (!details || saves !== this.#saves || this.#outbox.pending(this.key).length) return;
    if (outline(details.marks) !== outline(this.details.marks)) this.onforeign();
    if (!this.stale && JSON.stringify(details) === JSON.stringify(this.details)) return;
    this.details = details;
    this.#changed();
  }

  async #guess() {
    this.#everGuided ||= !this.details.unguided;
    if (this.#guessing) return;
    this.#guessing = true;
    try {
      while (this.stale) {
        const marks = this.marks;
        const { segments, doubts, remark } = await api.guess(this.key, marks);
        [this.#guesses, this.doubts, this.trouble] = [segments, doubts, remark];
        this.#guessedFor = outline(marks);
        this.onchange();
      }
    } catch (error) {
      this.trouble = sentence(error);
      this.onchange();
    }
    this.#guessing = false;
  }
}

/** Equal for marks that differ only in who made them. @param {Mark[]} marks */
function outline(marks) {
  return JSON.stringify(runs(marks).map(({ start, end, phase }) => [start, end, phase]));
}

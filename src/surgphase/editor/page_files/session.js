// One open video: its marks, the model's guesses around them, and what can be undone.

import { api } from "./api.js";
import { applied, changesFor, inverse, piecesOf, runs } from "./edits.js";
import { sentence } from "./page.js";
import { WORTH_A_LOOK } from "./steps.js";
import { signedAs } from "./who.js";

/**
 * @import { Change, Details, Doubt, Guess, Mark } from "./api.js"
 * @import { Gesture, View } from "./edits.js"
 * @import { Outbox } from "./outbox.js"
 */

const UNDOABLE = 200; // Edits
const POLL_MILLISECONDS = 2000;

export class Session {
  /** @type {Doubt[]} */
  doubts = [];
  /** The tab keeps these over a reload. @type {{done: Change[][], undone: Change[][]}} */
  history = { done: [], undone: [] };
  /** Guesses that come while the video is open wait until they are asked for. */
  guided;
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
  /** @type {Mark[] | null} */
  #marks = null;
  #saves = 0;
  #outbox;
  #timer;

  /** @param {string} key @param {Details} details @param {Outbox} outbox */
  constructor(key, details, outbox) {
    this.key = key;
    this.details = details;
    this.guided = !details.unguided;
    this.#outbox = outbox;
    Object.assign(this.history, JSON.parse(sessionStorage.getItem(key) ?? "{}"));
    outbox.onsaved = (saved, now) => {
      if (saved !== key) return;
      this.#saves++;
      this.details = now;
      this.#changed();
    };
    outbox.onaltered = (altered) => {
      if (altered !== key) return;
      Object.assign(this.history, { done: [], undone: [] });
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
    this.#marks ??= pending.reduce((all, e) => applied(all, e.changes, e.who), this.details.marks);
    return this.#marks;
  }

  /** @returns {View} */
  get view() {
    const { duration, fps, phases } = this.details;
    const pieces = piecesOf(this.marks, this.guided ? this.#guesses : null, duration, phases);
    return { pieces, sample: 1 / fps, guided: this.guided, phases };
  }

  /** Whether the guesses have yet to follow the marks. */
  get stale() {
    return this.guided && this.#guessedFor !== outline(this.marks);
  }

  /** What a gesture would change. @param {Gesture} gesture */
  changes(gesture) {
    // What is said in sight of a guess may lean towards it, so the scores leave it out.
    const source = this.#everGuided ? "reviewed" : "manual";
    return changesFor(gesture, this.marks, this.details.original, source);
  }

  /** Make it a person's word. @param {Gesture} gesture @returns {boolean} Whether anything changed */
  vouch(gesture) {
    const changes = this.changes(gesture);
    if (this.details.locked || !changes.length) return false;
    Object.assign(this.history, {
      done: [...this.history.done, changes].slice(-UNDOABLE),
      undone: [],
    });
    this.#send(changes);
    return true;
  }

  undo() {
    this.#revert(this.history.done, this.history.undone);
  }

  redo() {
    this.#revert(this.history.undone, this.history.done);
  }

  showGuesses() {
    this.guided = true;
    this.#changed();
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
    this.#outbox.add(this.key, signedAs(), changes);
    this.#changed();
  }

  #changed() {
    this.#marks = null;
    this.guided &&= !this.details.unguided;
    if (!this.guided) [this.#guesses, this.doubts, this.#guessedFor] = [[], [], null];
    try {
      sessionStorage.setItem(this.key, JSON.stringify(this.history));
    } catch {
      sessionStorage.removeItem(this.key); // The storage is full.
    }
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
    this.#everGuided ||= this.guided;
    if (this.#guessing) return;
    this.#guessing = true;
    try {
      while (this.stale) {
        const marks = this.marks;
        const { segments, doubts, remark } = await api.guess(this.key, marks);
        if (!this.guided) break;
        [this.#guesses, this.trouble] = [segments, remark];
        this.doubts = doubts.filter((each) => each.chance >= WORTH_A_LOOK);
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

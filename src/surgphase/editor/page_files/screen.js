// The screen of one video: its commands, their keys and buttons, and the panel beside the picture.

import { clock, element } from "../../report/page_files/ribbon.js";
import { NO_OPERATION } from "./api.js";
import { confirmation, indexAt, moment, moveBoundary, runs, startsHere } from "./edits.js";
import {
  byId,
  clamp,
  count,
  named,
  percent,
  sentence,
  signature,
  splitTag,
  toast,
} from "./page.js";
import { Player, SPEEDS } from "./player.js";
import { Timeline } from "./timeline.js";

/**
 * @import { Doubt } from "./api.js"
 * @import { Session } from "./session.js"
 */

const STEP = 1; // Seconds, as is the next
const LEAP = 10;

/** Each key's command. Buttons name theirs in `data-command`, and index.html explains them. @type {Record<string, string>} */
const KEYS = {
  " ": "play",
  ArrowLeft: "back",
  ArrowRight: "forward",
  ArrowUp: "phaseAbove",
  ArrowDown: "phaseBelow",
  Home: "toStart",
  End: "toEnd",
  j: "slower",
  l: "faster",
  a: "boundaryBefore",
  d: "boundaryAfter",
  b: "boundaryHere",
  n: "doubt",
  c: "confirm",
  i: "selectFrom",
  o: "selectTo",
  Escape: "deselect",
  Backspace: "clear",
  Delete: "clear",
  "+": "zoomIn",
  "=": "zoomIn",
  "-": "zoomOut",
  v: "reveal",
  "?": "help",
  "Control+z": "undo",
  "Control+y": "redo",
};

export class Screen {
  #starts = false; // Whether a phase's button says that it starts here
  /** @type {Doubt | null} */
  #doubt = null;
  #listed = "";
  #view;
  #session;
  #player;
  #timeline;

  /** @param {Session} session */
  constructor(session) {
    this.#session = session;
    this.#view = session.view;
    this.#player = new Player(session);
    this.#timeline = new Timeline(session, this.#player);
    const { name, split } = session.details;
    byId("title").replaceChildren(element("bdi", "", name), splitTag(split) || "");

    session.onchange = () => this.#draw();
    session.onforeign = () => toast("This video was changed elsewhere. The ribbon now shows that.");
    this.#player.onchange = () => {
      this.#timeline.follow();
      this.#drawMoment();
    };
    this.#timeline.onselect = () => this.#drawMoment();
    this.#timeline.onboundary = (run, time) => session.vouch(moveBoundary(this.#view, run, time));

    const screen = byId("editor");
    // A clicked button must not take the focus, or the space bar would press it again.
    screen.onmousedown = (event) => closest(event, "button") && event.preventDefault();
    screen.onclick = (event) => {
      const { command, phase, speed } = closest(event, "button")?.dataset ?? {};
      if (command) this.#commands[command](event.shiftKey);
      if (phase) this.#say(phase, this.#starts || event.shiftKey);
      if (speed) this.#setSpeed(Number(speed));
    };
    document.onkeydown = (event) => this.#press(event);
    this.#draw();
    // A marked video opens where its labels end.
    this.#player.seek(
      this.#view.guided ? 0 : (this.#view.pieces.find((p) => !p.person)?.start ?? 0),
    );
  }

  close() {
    document.onkeydown = null;
    for (const part of [this.#session, this.#player, this.#timeline]) part.close();
  }

  /** @type {Record<string, (shift: boolean) => unknown>} */
  #commands = {
    play: () => this.#player.play(!this.#player.playing),
    back: (far) => this.#player.seek(this.#player.time - (far ? LEAP : STEP)),
    forward: (far) => this.#player.seek(this.#player.time + (far ? LEAP : STEP)),
    toStart: () => this.#player.seek(0),
    toEnd: () => this.#player.seek(Infinity),
    slower: () => this.#setSpeed(this.#player.speed / 2),
    faster: () => this.#setSpeed(this.#player.speed * 2),
    boundaryBefore: () => {
      const before = runs(this.#view.pieces).findLast(
        (each) => each.start < this.#player.time - 0.001,
      );
      this.#player.seek(before?.start ?? 0);
    },
    boundaryAfter: () => {
      const after = runs(this.#view.pieces).find((each) => each.start > this.#player.time + 0.001);
      this.#player.seek(after?.start ?? Infinity);
    },
    boundaryHere: () => this.#bringBoundary(),
    phaseAbove: () => focusPhase(-1),
    phaseBelow: () => focusPhase(1),
    sayMoment: () => this.#setStarts(false),
    sayStart: () => this.#setStarts(true),
    doubt: (backwards) => this.#nextDoubt(backwards ? -1 : 1),
    confirm: (whole) => this.#confirm(whole),
    confirmAll: () => this.#confirm(true),
    clear: () => this.#clear(),
    selectFrom: () => {
      const { time } = this.#player;
      this.#timeline.selectBetween(time, Math.max(time, this.#timeline.selection?.end ?? 0));
    },
    selectTo: () => {
      const { time } = this.#player;
      this.#timeline.selectBetween(this.#timeline.selection?.start ?? this.#run().start, time);
    },
    deselect: () => this.#timeline.select(null),
    undo: (redo) => (redo ? this.#session.redo() : this.#session.undo()),
    redo: () => this.#session.redo(),
    zoomIn: () => this.#timeline.zoom(2),
    zoomOut: () => this.#timeline.zoom(0.5),
    reveal: () => {
      this.#player.revealed = !this.#player.revealed;
      this.#player.seek(this.#player.time);
      this.#draw();
    },
    help: () => byId("help", HTMLDialogElement).showModal(),
  };

  /** @param {KeyboardEvent} event */
  #press(event) {
    const pressing = event.key === " " && closest(event, "button");
    if (pressing || event.altKey || document.querySelector("dialog[open]")) return;
    const control = event.ctrlKey || event.metaKey;
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    // By its place, since Shift or the layout may make a digit's key give another sign.
    const [digit] = (!control && (event.code.match(/(?<=^Digit)\d/) ?? key.match(/^\d$/))) || [];
    const phase = digit && [NO_OPERATION, ...this.#view.phases][Number(digit)];
    const command = KEYS[control ? `Control+${key}` : key];
    const focused = event.key === "Enter" && closest(event, "button")?.dataset.phase;
    if (event.repeat && (phase || focused)) return;
    if (phase || focused) this.#say(phase || focused || "", this.#starts || event.shiftKey);
    else if (command) this.#commands[command](event.shiftKey);
    else return;
    event.preventDefault();
  }

  /** The run of one phase under the playhead. */
  #run() {
    const all = runs(this.#view.pieces);
    return all[indexAt(all, this.#player.time)];
  }

  /** @param {string} phase @param {boolean} starts */
  #say(phase, starts) {
    const { selection } = this.#timeline;
    // The last instant of a video holds no sample.
    const last = Math.max(0, Math.floor(this.#session.details.duration - this.#view.sample));
    const time = Math.min(this.#player.time, Math.max(last, this.#run().start));
    const gesture = starts ? startsHere : moment;
    this.#session.vouch(selection ? [{ ...selection, phase }] : gesture(this.#view, time, phase));
    this.#timeline.select(null);
  }

  /** @param {boolean} whole */
  #confirm(whole) {
    const all = { start: 0, end: this.#session.details.duration };
    const range = whole ? all : (this.#timeline.selection ?? this.#run());
    const changed = this.#session.vouch(confirmation(this.#view, range));
    const what = whole ? "the whole video" : `${clock(range.start)} to ${clock(range.end)}`;
    toast(changed ? `Confirmed ${what}.` : `There is nothing to confirm in ${what}.`);
    this.#timeline.select(null);
  }

  #clear() {
    const stretches = runs(this.#view.pieces, (a, b) => a.person === b.person);
    const { start, end } =
      this.#timeline.selection ?? stretches[indexAt(stretches, this.#player.time)];
    if (!this.#session.vouch([{ start, end, phase: "" }])) {
      toast("No mark was made here. Labels from your own files can be corrected, but not removed.");
    }
    this.#timeline.select(null);
  }

  #bringBoundary() {
    const { time } = this.#player;
    const distances = runs(this.#view.pieces).map((each, i) =>
      i ? Math.abs(each.start - time) : Infinity,
    );
    const nearest = distances.indexOf(Math.min(...distances));
    if (nearest) this.#session.vouch(moveBoundary(this.#view, nearest, time));
  }

  /** From the most doubtful down. Each edit ranks them afresh. @param {number} step */
  #nextDoubt(step) {
    const { doubts } = this.#session;
    const index = this.#doubt ? doubts.indexOf(this.#doubt) : -1;
    this.#doubt = doubts.at(index < 0 ? 0 : (index + step) % doubts.length) ?? null;
    if (!this.#doubt) return toast("The model has no doubt to show.");
    this.#player.play(false);
    this.#player.seek((this.#doubt.start + this.#doubt.end) / 2);
  }

  /** @param {number} speed */
  #setSpeed(speed) {
    this.#player.speed = clamp(speed, Math.min(...SPEEDS), Math.max(...SPEEDS));
    this.#drawMoment();
  }

  /** @param {boolean} starts */
  #setStarts(starts) {
    this.#starts = starts;
    this.#drawMoment();
  }

  /** All that depends on the marks. */
  #draw() {
    const { details, doubts, done, undone, trouble, stale } = this.#session;
    this.#view = this.#session.view;
    const { pieces, phases, guided } = this.#view;
    byId("editor").classList.toggle("guided", guided);
    byId("labels").setAttribute("aria-busy", String(stale));
    this.#timeline.draw();

    if (this.#listed !== JSON.stringify(phases)) {
      this.#listed = JSON.stringify(phases);
      const buttons = [...phases, NO_OPERATION].map((phase) => {
        const made = element("button", "", named(phase, phases), element("span", "length"));
        made.dataset.phase = phase;
        return made;
      });
      byId("phases").replaceChildren(...buttons);
    }
    const seconds = (/** @type {typeof pieces} */ some) =>
      some.reduce((sum, each) => sum + each.end - each.start, 0);
    for (const made of byId("phases").querySelectorAll("button")) {
      const length = seconds(pieces.filter((each) => each.phase === made.dataset.phase));
      made.lastChild?.replaceWith(element("span", "length", length > 0 && clock(length)));
    }

    const share = seconds(pieces.filter((each) => each.person)) / details.duration;
    byId("progress", HTMLProgressElement).value = share;
    byId("share").textContent = `${percent(share)} set or confirmed`;
    byId("note").textContent = guided ? trouble : details.unguided;
    byId("doubts").textContent = doubts.length ? count(doubts.length, "doubt") : "No doubts";
    control("undo").disabled = !done.length;
    control("redo").disabled = !undone.length;
    control("doubt").disabled = !doubts.length;
    control("confirmAll").disabled = !pieces.some((each) => !each.person && each.phase);
    control("reveal").hidden = !details.hidden.length;
    control("reveal").ariaPressed = String(this.#player.revealed);
    byId("unsearched").hidden = details.outside !== null;
    this.#drawMoment();
  }

  /** All that depends on the playhead. */
  #drawMoment() {
    const { time, playing, speed } = this.#player;
    const { pieces, phases, guided } = this.#view;
    const { selection } = this.#timeline;
    const piece = pieces[indexAt(pieces, time)];
    const sure = piece.confidence ? `, ${Math.round(100 * piece.confidence)}% confident` : "";
    const unconfirmed = guided
      ? `The model's guess${sure}`
      : "Runs on from the last mark, unconfirmed";
    const source = piece.person ? `Set by ${signature(piece)}` : unconfirmed;
    byId("now").replaceChildren(
      ...(piece.phase ? [named(piece.phase, phases), element("small", "", source)] : []),
    );
    byId("clock").replaceChildren(
      element("b", "", clock(Math.floor(time))),
      ` / ${clock(this.#session.details.duration)}`,
    );

    const doubt = this.#session.doubts.find((each) => each.start <= time && time < each.end);
    byId("doubt").textContent = doubt
      ? `${sentence(doubt.reason)}. ${Math.round(100 * doubt.chance)}% likely to be wrong.`
      : "";
    const range = selection && `${clock(selection.start)} to ${clock(selection.end)}`;
    byId("saying").textContent = range ? `${range} is` : guided ? "" : "This phase starts here";
    byId("modes").hidden = Boolean(selection) || !guided;
    byId("confirming").textContent = selection ? "Confirm the selection" : "Confirm this phase";
    control("sayMoment").ariaPressed = String(!this.#starts);
    control("sayStart").ariaPressed = String(this.#starts);
    control("play").ariaLabel = playing ? "Pause" : "Play";
    byId("editor").classList.toggle("playing", playing);
    for (const made of byId("editor").querySelectorAll("button")) {
      if (made.dataset.speed) made.ariaPressed = String(Number(made.dataset.speed) === speed);
      if (made.dataset.phase) made.ariaCurrent = String(made.dataset.phase === piece.phase);
    }
  }
}

/** @param {string} command */
function control(command) {
  return /** @type {HTMLButtonElement} */ (document.querySelector(`[data-command=${command}]`));
}

/** @param {Event} event @param {"button"} tag */
function closest({ target }, tag) {
  return target instanceof Element ? target.closest(tag) : null;
}

/** For the phases that have no digit. @param {number} step */
function focusPhase(step) {
  const buttons = [...byId("phases").querySelectorAll("button")];
  const focused = buttons.findIndex((each) => each.matches(":focus"));
  const current = buttons.findIndex((each) => each.ariaCurrent === "true");
  buttons.at(((focused < 0 ? current : focused) + step) % buttons.length)?.focus();
}

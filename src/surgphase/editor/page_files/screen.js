// The screen of one video: its commands, their keys and buttons, and the panel beside the picture.

import { clock, element } from "../../report/page_files/ribbon.js";
import { api, NO_OPERATION } from "./api.js";
import * as edits from "./edits.js";
import { Hiding } from "./hiding.js";
import {
  button,
  byId,
  clamp,
  count,
  date,
  digitOf,
  fromTo,
  named,
  percent,
  sentence,
  signature,
  splitTag,
  toast,
} from "./page.js";
import { Player, SPEEDS } from "./player.js";
import { drawRibbon, Timeline } from "./timeline.js";
import { Walk } from "./walk.js";

/**
 * @import { Change } from "./api.js"
 * @import { Gesture } from "./edits.js"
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
  n: "walk",
  c: "confirm",
  i: "selectFrom",
  o: "selectTo",
  Escape: "leave",
  Backspace: "clear",
  Delete: "clear",
  "+": "zoomIn",
  "=": "zoomIn",
  "-": "zoomOut",
  v: "reveal",
  h: "hideView",
  m: "masks",
  "?": "help",
  "Control+z": "undo",
  "Control+y": "redo",
};

export class Screen {
  #starts; // Whether a phase's button says that it starts here. Only a person changes that.
  #shift = false;
  #listed = "";
  #edition = "";
  #view;
  #session;
  #player;
  #timeline;
  #walk;
  #hiding;

  /** @param {Session} session @param {boolean} walking */
  constructor(session, walking) {
    this.#session = session;
    this.#view = session.view;
    this.#starts = !session.guided;
    this.#player = new Player(session);
    this.#timeline = new Timeline(session, this.#player);
    this.#walk = new Walk(session, this.#player, this.#timeline);
    this.#hiding = new Hiding(session, this.#player, () => this.#timeline.selection);
    const { name, split } = session.details;
    byId("title").replaceChildren(element("bdi", "", name), splitTag(split) || "");

    session.onchange = () => this.#draw();
    session.onforeign = () => toast("This video was changed elsewhere. The ribbon now shows that.");
    this.#player.onchange = () => {
      if (this.#edition !== this.#player.edition) this.#draw();
      this.#timeline.follow();
      this.#walk.follow();
      this.#drawMoment();
    };
    this.#timeline.onselect = () => this.#drawMoment();

    const screen = byId("editor");
    // A clicked button must not take the focus, or Enter would press it again.
    screen.onmousedown = (event) => buttonOf(event) && event.preventDefault();
    screen.onclick = (event) => {
      const { command, phase, speed } = buttonOf(event)?.dataset ?? {};
      this.#shift = event.shiftKey;
      if (speed) this.#setSpeed(Number(speed));
      else if (command || phase) this.#do({ command, phase });
    };
    const panel = byId("panel");
    panel.onpointerover = panel.onpointerleave = () => this.#drawMoment();
    document.onkeydown = document.onkeyup = (event) => this.#press(event);
    // Shift may have been let go in another window.
    screen.onpointermove = ({ shiftKey }) => {
      if (shiftKey === this.#shift) return;
      this.#shift = shiftKey;
      this.#drawMoment();
    };
    this.#draw();
    // A marked video opens where its labels end.
    this.#player.seek(session.guided ? 0 : (this.#view.pieces.find((p) => !p.person)?.start ?? 0));
    if (walking) this.#commands.walk();
  }

  close() {
    document.onkeydown = document.onkeyup = null;
    this.#timeline.onselect = () => {};
    for (const part of [this.#walk, this.#session, this.#player, this.#timeline]) part.close();
  }

  /** Those that change no label, or only bring one back. @type {Record<string, () => unknown>} */
  #commands = {
    play: () => this.#player.play(!this.#player.playing),
    back: () => this.#player.seek(this.#player.time - (this.#shift ? LEAP : STEP)),
    forward: () => this.#player.seek(this.#player.time + (this.#shift ? LEAP : STEP)),
    toStart: () => this.#player.seek(0),
    toEnd: () => this.#player.seek(Infinity),
    slower: () => this.#setSpeed(this.#player.speed / 2),
    faster: () => this.#setSpeed(this.#player.speed * 2),
    boundaryBefore: () => this.#player.seek(edits.at(this.#runs, this.#player.time - 0.002).start),
    boundaryAfter: () => this.#player.seek(edits.at(this.#runs, this.#player.time + 0.001).end),
    phaseAbove: () => focusPhase(-1),
    phaseBelow: () => focusPhase(1),
    sayMoment: () => {
      this.#starts = false;
    },
    sayStart: () => {
      this.#starts = true;
    },
    walk: () => this.#walk.open || this.#walk.toggle(!this.#session.details.locked),
    leave: () => this.#walk.toggle(false),
    guesses: () => this.#session.showGuesses(),
    selectFrom: () => {
      const { time } = this.#player;
      this.#timeline.selectBetween(time, Math.max(time, this.#timeline.selection?.end ?? 0));
    },
    selectTo: () => {
      const { time } = this.#player;
      const from = this.#timeline.selection ?? edits.at(this.#runs, time);
      this.#timeline.selectBetween(from.start, time);
    },
    undo: () => (this.#shift ? this.#session.redo() : this.#walk.undo()),
    redo: () => this.#session.redo(),
    versions: () => this.#showVersions().catch((error) => toast(sentence(error))),
    zoomIn: () => this.#timeline.zoom(2),
    zoomOut: () => this.#timeline.zoom(0.5),
    reveal: () => this.#player.reveal(),
    hideView: () => this.#hiding.hideView(),
    masks: () => this.#hiding.drawMasks(),
    help: () => byId("help", HTMLDialogElement).showModal(),
  };

  get #runs() {
    return edits.runs(this.#view.pieces);
  }

  /**
   * What a button of the panel, or its key, would say now. It is both shown and saved from here.
   * @param {{command?: string, phase?: string}} button @returns {Gesture | undefined}
   */
  #gesture({ command, phase }) {
    const [view, { selection }, { duration }] = [this.#view, this.#timeline, this.#session.details];
    const run = edits.at(this.#runs, this.#player.time);
    // The last instant of a video holds no sample.
    const last = Math.max(run.start, Math.floor(duration - view.sample));
    const time = Math.min(this.#player.time, last);
    if (phase && selection) return edits.allOf(selection, phase);
    if (phase)
      return (this.#starts || this.#shift ? edits.startsHere : edits.moment)(view, time, phase);
    if (command === "clear")
      return edits.allOf(
        selection ?? edits.at(edits.stretches(view.pieces), this.#player.time),
        "",
      );
    if (command === "confirmAll" || (command === "confirm" && this.#shift))
      return edits.confirmation(view, { start: 0, end: duration });
    if (command === "confirm") return edits.confirmation(view, selection ?? run);
  }

  /** @param {{command?: string, phase?: string}} button */
  #do({ command = "", phase }) {
    const gesture = this.#gesture({ command, phase });
    if (!gesture) this.#commands[command]();
    else if (this.#walk.open) toast("Leave the questions with Esc to mark freely.");
    else {
      const [changed, { locked }] = [this.#session.vouch(gesture), this.#session.details];
      const blank = this.#runs.filter((run) => !run.phase).map(fromTo);
      if (locked) toast(sentence(locked));
      else if (command === "clear" && !changed)
        toast(
          "There is no mark here. Labels from your own files can be corrected, but not removed.",
        );
      else if (command === "confirm" || command === "confirmAll") {
        const done = changed
          ? `Confirmed ${clock(edits.seconds(gesture.strokes))}.`
          : "There is nothing to confirm.";
        toast(blank.length ? `${done} Still without a label: ${blank.join(", ")}.` : done);
      }
      this.#timeline.select(null);
    }
    this.#drawMoment();
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    this.#shift = event.shiftKey;
    if (event.key === "Shift") return this.#drawMoment();
    if (event.altKey || document.querySelector("dialog[open]")) return;
    if (event.target instanceof HTMLSelectElement) {
      if ([" ", "Enter", "Tab"].includes(event.key)) return;
      event.target.blur(); // A closed list would take an arrow or a letter for a choice of phase.
    }
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const command = KEYS[event.ctrlKey || event.metaKey ? `Control+${key}` : key];
    const focused = event.key === "Enter" ? buttonOf(event)?.dataset.phase : undefined;
    const phase = focused ?? [NO_OPERATION, ...this.#view.phases][digitOf(event) ?? -1];
    if (event.type === "keyup" || !(phase || command)) return;
    event.preventDefault();
    const button = phase ? { phase } : { command };
    if (!(event.repeat && this.#gesture(button))) this.#do(button);
  }

  /** @param {number} speed */
  #setSpeed(speed) {
    this.#player.speed = clamp(speed, Math.min(...SPEEDS), Math.max(...SPEEDS));
    this.#drawMoment();
  }

  async #showVersions() {
    const { key, details } = this.#session;
    const dialog = byId("versions", HTMLDialogElement);
    const lines = (await api.versions(key)).map(({ until, marks }) => {
      const gesture = edits.restoration(marks, details.duration);
      const changed = edits.seconds(this.#session.changes(gesture).filter(edits.alters));
      const restore = button("Restore", () => {
        dialog.close();
        if (this.#session.vouch(gesture)) toast("Restored. Undo brings back what was there.");
      });
      const people = [...new Set(marks.map((each) => each.who))].filter(Boolean).join(", ");
      const facts = [changed ? `Differs in ${clock(changed)}` : "As now", people].filter(Boolean);
      const pieces = marks.map((each) => ({ ...each, person: true }));
      return element(
        "li",
        "",
        element("span", "", `Until ${date(until)}`, element("small", "", facts.join(" · "))),
        Object.assign(restore, { disabled: !changed }),
        drawRibbon(pieces, details.phases, { start: 0, end: details.duration }),
      );
    });
    byId("version-list").replaceChildren(...(lines.length ? lines : ["There are none yet."]));
    dialog.showModal();
  }

  /** All that depends on the marks. */
  #draw() {
    const { details, history, trouble, stale } = this.#session;
    this.#view = this.#session.view;
    const { pieces, phases, guided } = this.#view;
    byId("editor").classList.toggle("guided", guided);
    byId("labels").setAttribute("aria-busy", String(stale));
    this.#edition = this.#player.edition;
    this.#player.refresh();
    this.#timeline.draw();
    if (details.locked && this.#walk.open) this.#walk.toggle(false);
    this.#walk.draw();

    if (this.#listed !== JSON.stringify(phases)) {
      this.#listed = JSON.stringify(phases);
      const buttons = [...phases, NO_OPERATION].map((phase) => {
        const made = element("button", "", named(phase, phases), element("small"));
        made.dataset.phase = phase;
        return made;
      });
      byId("phases").replaceChildren(...buttons);
    }
    const share = edits.seconds(pieces.filter((each) => each.person)) / details.duration;
    byId("progress", HTMLProgressElement).value = share;
    byId("share").textContent = `${percent(share)} set or confirmed`;
    byId("note").textContent = sentence(details.locked) || (guided ? trouble : details.unguided);
    byId("note").className = details.locked ? "trouble" : "aside";
    const left = this.#walk.left.length;
    if (!stale) byId("questions").textContent = left ? count(left, "question") : "Summary";
    control("walk").disabled = Boolean(details.locked);
    control("guesses").hidden = guided || Boolean(details.unguided);
    control("undo").disabled = !history.done.length;
    control("redo").disabled = !history.undone.length;
    this.#drawMoment();
  }

  /** All that depends on the playhead. */
  #drawMoment() {
    const { time, playing, speed } = this.#player;
    const { pieces, phases, guided } = this.#view;
    const { selection } = this.#timeline;
    const piece = edits.at(pieces, time);
    const unconfirmed = guided ? "The model's guess" : "Not a label until you confirm it";
    const source = piece.person ? `Set by ${signature(piece)}` : unconfirmed;
    byId("now").replaceChildren(
      ...(piece.phase ? [named(piece.phase, phases), element("small", "", source)] : []),
    );
    byId("clock").replaceChildren(
      element("b", "", clock(Math.floor(time))),
      ` / ${clock(this.#session.details.duration)}`,
    );
    byId("saying").textContent = selection ? `All of ${fromTo(selection)} is` : "";
    byId("modes").hidden = Boolean(selection);
    byId("confirming").textContent =
      `Confirm ${this.#shift ? "all" : selection ? "the selection" : "this phase"}`;
    control("sayMoment").ariaPressed = String(!(this.#starts || this.#shift));
    control("sayStart").ariaPressed = String(this.#starts || this.#shift);
    control("play").ariaLabel = playing ? "Pause" : "Play";
    byId("editor").classList.toggle("playing", playing);
    for (const made of byId("speeds").querySelectorAll("button")) {
      made.ariaPressed = String(Number(made.dataset.speed) === speed);
    }
    if (this.#walk.open) return;
    /** @type {Change[]} */
    let pointed = [];
    for (const made of byId("panel").querySelectorAll("button")) {
      const gesture = this.#gesture(made.dataset);
      if (!gesture) continue;
      const changes = this.#session.changes(gesture).filter(edits.alters);
      if (made.dataset.phase) made.ariaCurrent = String(made.dataset.phase === piece.phase);
      else made.ariaDisabled = String(!changes.length);
      if (made.matches(":hover, :focus")) pointed = changes;
      foretell(/** @type {HTMLElement} */ (made.querySelector("small")), changes);
    }
    this.#timeline.preview(pointed);
  }
}

/** Say which time a button would label, and whether that is a person's. @param {HTMLElement} label @param {Change[]} changes */
function foretell(label, changes) {
  const [first, last] = [changes[0], changes[changes.length - 1]];
  const text = first ? fromTo({ start: first.start, end: last.end }) : "";
  if (label.textContent !== text) label.textContent = text;
  label.className = changes.some((each) => each.was) ? "replaces" : "";
}

/** @param {string} command */
function control(command) {
  return /** @type {HTMLButtonElement} */ (document.querySelector(`[data-command=${command}]`));
}

/** @param {Event} event */
function buttonOf({ target }) {
  return target instanceof Element ? target.closest("button") : null;
}

/** For the phases that have no digit. @param {number} step */
function focusPhase(step) {
  const buttons = [...byId("phases").querySelectorAll("button")];
  const focused = buttons.findIndex((each) => each.matches(":focus"));
  const current = buttons.findIndex((each) => each.ariaCurrent === "true");
  buttons.at(((focused < 0 ? current : focused) + step) % buttons.length)?.focus();
}

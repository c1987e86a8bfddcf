// The strip under the picture: times, a filmstrip and the ribbon, for a range that zooms and pans.

import { clock, element, looks, ribbon, timeAxis } from "../../report/page_files/ribbon.js";
import { api } from "./api.js";
import { alters, moveBoundary, rounded, runs, within } from "./edits.js";
import { byId, clamp } from "./page.js";
import { paint } from "./player.js";

/**
 * @import { Change, Doubt, Picture, Stretch } from "./api.js"
 * @import { Piece, Range } from "./edits.js"
 * @import { Player } from "./player.js"
 * @import { Session } from "./session.js"
 * @typedef {{move: (time: number) => void, drop?: (time: number) => void}} Drag
 */

const NARROWEST = 10; // Seconds in view
const DRAG_PIXELS = 5; // A pointer that moves less has tapped.
const TILE_HEIGHT = 54;
const PICTURES_KEPT = 400;
const NAMED_PIXELS = 70; // From this width a piece shows its phase's name.

/**
 * The report's ribbon, with guesses set apart from what a person said.
 * @param {Piece[]} pieces @param {string[]} phases @param {Range} range
 * @param {{doubts?: Doubt[], outside?: Stretch[], width?: number}} extras
 */
export function drawRibbon(pieces, phases, range, { doubts = [], outside = [], width = 0 } = {}) {
  const duration = range.end - range.start;
  /** @type {(each: Range) => Stretch} */
  const shifted = ({ start, end }) => [start - range.start, end - range.start];
  const labelled = within(pieces, range).filter((each) => each.phase);
  const shown = runs(labelled, (a, b) => a.person && b.person);
  const made = ribbon({
    duration,
    segments: shown.map((each) => {
      const [start, end] = shifted(each);
      return { ...each, start, end, phase: phases.indexOf(each.phase) };
    }),
    doubts: within(doubts, range).map(shifted),
    outside: within(
      outside.map(([start, end]) => ({ start, end })),
      range,
    ).map(shifted),
  });
  made.pieces.forEach((piece, index) => {
    const { start, end, phase, person } = shown[index];
    piece.classList.toggle("guess", !person);
    if ((width * (end - start)) / duration > NAMED_PIXELS) piece.append(element("bdi", "", phase));
  });
  return made;
}

export class Timeline {
  /** @type {Range | null} */
  selection = null;
  onselect = () => {};
  #strip = byId("strip");
  /** @type {Range} */
  #range;
  /** Where each finger is. @type {Map<number, number>} */
  #pointers = new Map();
  /** @type {Drag | null} */
  #drag = null;
  /** @type {Map<number, Picture>} */
  #pictures = new Map();
  #edition = "";
  /** @type {{canvas: HTMLCanvasElement, time: number, slack: number}[]} */
  #blankTiles = [];
  /** @type {Range | null} */
  #highlighted = null;
  #filmed = "";
  #loading = false;
  #resizing = new ResizeObserver(() => this.draw());
  #session;
  #player;

  /** @param {Session} session @param {Player} player */
  constructor(session, player) {
    this.#session = session;
    this.#player = player;
    this.#range = { start: 0, end: session.details.duration };
    this.#resizing.observe(this.#strip);
    this.#strip.onpointerdown = (event) => this.#press(event);
    this.#strip.onwheel = (event) => {
      event.preventDefault();
      const { deltaX: x, deltaY: y } = event;
      if (Math.abs(x) > Math.abs(y)) this.#pan((x / this.#strip.clientWidth) * this.#span);
      else this.zoom(2 ** (-y / (event.ctrlKey ? 60 : 300)), this.#timeAt(event.clientX));
    };
    const overview = byId("overview");
    overview.onpointerdown = overview.onpointermove = (event) => {
      if (!event.buttons) return;
      overview.setPointerCapture(event.pointerId);
      const { left, width } = overview.getBoundingClientRect();
      player.seek(((event.clientX - left) / width) * session.details.duration);
    };
  }

  close() {
    this.#resizing.disconnect();
    this.#blankTiles = [];
  }

  get #span() {
    return this.#range.end - this.#range.start;
  }

  /** @param {Range | null} range */
  select(range) {
    this.selection = range;
    this.#place(byId("selection"), range);
    this.onselect();
  }

  /** Show what a gesture would change, above the ribbon. @param {Change[]} changes */
  preview(changes) {
    const bands = runs(changes.filter(alters)).map((change) => {
      const { phases } = this.#session.details;
      const band = element("div", change.phase ? looks(phases.indexOf(change.phase)) : "");
      this.#place(band, change);
      return band;
    });
    byId("preview").replaceChildren(...bands);
  }

  /** The time that the walk's pictures span. @param {Range | null} range */
  highlight(range) {
    this.#highlighted = range;
    this.#place(byId("selection"), range);
  }

  /** @param {number} factor */
  zoom(factor, around = this.#player.time) {
    const { duration } = this.#session.details;
    const span = clamp(this.#span / factor, Math.min(NARROWEST, duration), duration);
    this.#look(around - ((around - this.#range.start) * span) / this.#span, span);
  }

  /** Keep the playhead in its place, and in view. */
  follow() {
    const { time } = this.#player;
    if (time < this.#range.start || time > this.#range.end) {
      this.#look(time - this.#span * (this.#player.playing ? 0.1 : 0.5), this.#span);
    }
    if (this.#player.edition !== this.#edition) this.#drawFilm(this.#strip.clientWidth);
    this.#placePlayhead();
  }

  draw() {
    const { details, doubts, view } = this.#session;
    const [range, width] = [this.#range, this.#strip.clientWidth];
    const whole = { start: 0, end: details.duration };
    const extras = { doubts, outside: details.outside ?? [], width };
    const handles = runs(view.pieces).flatMap(({ start }, run) => {
      if (!run || start < range.start || start > range.end) return [];
      const handle = element("div", "handle");
      handle.title = `Drag to move the boundary at ${clock(start)}`;
      handle.dataset.run = String(run);
      handle.style.left = this.#left(start);
      return [handle];
    });
    byId("times").replaceChildren(timeAxis(this.#span, width / 90, range.start));
    byId("labels").replaceChildren(drawRibbon(view.pieces, view.phases, range, extras), ...handles);
    byId("whole").replaceChildren(drawRibbon(view.pieces, view.phases, whole));
    this.#place(byId("window"), range, whole);
    this.#place(byId("selection"), this.selection ?? this.#highlighted);
    this.#placePlayhead();
    this.preview([]);
    this.#drawFilm(byId("film").clientWidth);
  }

  /** @param {number} start @param {number} span */
  #look(start, span) {
    const from = clamp(start, 0, this.#session.details.duration - span);
    this.#range = { start: from, end: from + span };
    this.draw();
  }

  /** @param {number} seconds */
  #pan(seconds) {
    this.#look(this.#range.start + seconds, this.#span);
  }

  /** @param {number} time */
  #left(time, { start, end } = this.#range) {
    return `${(100 * (time - start)) / (end - start)}%`;
  }

  /** @param {HTMLElement} box @param {Range | null} range */
  #place(box, range, frame = this.#range) {
    box.hidden = !range;
    if (!range) return;
    box.style.left = this.#left(range.start, frame);
    box.style.width = this.#left(frame.start + range.end - range.start, frame);
  }

  #placePlayhead() {
    byId("playhead").style.left = this.#left(this.#player.time);
  }

  /** @param {number} x */
  #timeAt(x) {
    const { left, width } = this.#strip.getBoundingClientRect();
    return this.#range.start + clamp((x - left) / width, 0, 1) * this.#span;
  }

  /** A tap seeks, one finger drags, and two pinch. @param {PointerEvent} down */
  #press(down) {
    if (down.button) return;
    const [strip, pointers] = [this.#strip, this.#pointers];
    if (down.isPrimary) pointers.clear();
    pointers.set(down.pointerId, down.clientX);
    strip.setPointerCapture(down.pointerId);
    this.#drag = pointers.size === 1 ? this.#dragFrom(down) : null;
    let moved = false;
    strip.onpointermove = (event) => {
      const before = [...pointers.values()];
      if (!pointers.has(event.pointerId)) return;
      pointers.set(event.pointerId, event.clientX);
      moved ||= Math.abs(event.clientX - down.clientX) >= DRAG_PIXELS;
      if (pointers.size === 2) this.#pinch(before, [...pointers.values()]);
      else if (moved) this.#drag?.move(rounded(this.#timeAt(event.clientX)));
    };
    strip.onpointerup = strip.onpointercancel = (event) => {
      const [drag, time] = [this.#drag, rounded(this.#timeAt(event.clientX))];
      pointers.delete(event.pointerId);
      this.#drag = null;
      if (!drag || event.type === "pointercancel") this.draw();
      else if (moved) drag.drop?.(time);
      else {
        this.select(null);
        // A sample's picture comes quickest, and a tap is no finer than a pixel.
        const { fps } = this.#session.details;
        const coarse = fps * this.#span > strip.clientWidth;
        this.#player.seek(coarse ? Math.round(time * fps) / fps : time);
      }
    };
  }

  /** @param {PointerEvent} down @returns {Drag} */
  #dragFrom({ target, clientX }) {
    const seek = (/** @type {number} */ time) => this.#player.seek(time);
    if (!(target instanceof HTMLElement && target.closest("#labels"))) return { move: seek };
    if (target.dataset.run) {
      // The drag means what it meant when it began, also if the guesses are redrawn meanwhile.
      const [run, view] = [Number(target.dataset.run), this.#session.view];
      const [left, right] = runs(view.pieces).slice(run - 1, run + 1);
      return {
        move: (time) => {
          const to = clamp(time, left.start, right.end);
          target.classList.add("dragged");
          target.style.left = this.#left(to);
          seek(to);
          this.preview(this.#session.changes(moveBoundary(view, run, time)));
        },
        drop: (time) => {
          this.#session.vouch(moveBoundary(view, run, time));
          this.draw();
        },
      };
    }
    const anchor = rounded(this.#timeAt(clientX));
    return {
      move: (time) => {
        this.selectBetween(anchor, time);
        seek(time);
      },
    };
  }

  /** At least a sample, so that the model hears of it. @param {number} a @param {number} b */
  selectBetween(a, b) {
    const { duration, fps } = this.#session.details;
    const least = Math.ceil(1000 / fps) / 1000;
    const end = Math.min(Math.max(a, b, rounded(Math.min(a, b) + least)), duration);
    const start = Math.max(0, Math.min(a, b, rounded(end - least)));
    this.select({ start, end: duration - end < 0.002 ? duration : end });
  }

  /** @param {number[]} before @param {number[]} after The two fingers' places */
  #pinch([a, b], [c, d]) {
    this.#pan(this.#timeAt((a + b) / 2) - this.#timeAt((c + d) / 2));
    const [was, now] = [a - b, c - d].map((gap) => Math.max(Math.abs(gap), 4 * DRAG_PIXELS));
    this.zoom(now / was, this.#timeAt((c + d) / 2));
  }

  /** Tiles lie on a grid whose step is 2ⁿ samples, so that their pictures serve again. @param {number} width */
  #drawFilm(width) {
    const { aspect, duration, fps } = this.#session.details;
    const { edition } = this.#player;
    if (edition !== this.#edition) [this.#edition, this.#pictures] = [edition, new Map()];
    const state = JSON.stringify([this.#range, width, edition]);
    if (state === this.#filmed) return;
    [this.#filmed, this.#blankTiles] = [state, []];
    if (!width) return; // The walk hides it.
    const step =
      2 ** Math.round(Math.log2((fps * this.#span * TILE_HEIGHT * aspect) / width)) / fps;
    const tiles = [];
    for (let k = Math.floor(this.#range.start / step); k * step < this.#range.end; k++) {
      const canvas = element("canvas");
      [canvas.width, canvas.height] = [Math.round(2 * TILE_HEIGHT * aspect), 2 * TILE_HEIGHT];
      this.#place(canvas, { start: k * step, end: (k + 1) * step });
      tiles.push({ canvas, time: Math.min((k + 0.75) * step, duration), slack: 0.75 * step });
    }
    byId("film").replaceChildren(...tiles.map((tile) => tile.canvas));
    this.#blankTiles = tiles.filter(({ canvas, time }) => {
      const picture = this.#pictures.get(time);
      if (picture) paint(canvas, picture);
      return !picture;
    });
    this.#loadFilm();
  }

  async #loadFilm() {
    if (this.#loading) return;
    this.#loading = true;
    for (let tile = this.#blankTiles.shift(); tile; tile = this.#blankTiles.shift()) {
      const { canvas, time, slack } = tile;
      const { edition, revealed } = this.#player;
      const picture = await api
        .picture(this.#session.key, "thumbnail", time, slack, revealed)
        .catch(() => null);
      if (!picture || edition !== this.#edition) continue;
      if (this.#pictures.size > PICTURES_KEPT) this.#pictures.clear();
      this.#pictures.set(time, picture);
      paint(canvas, picture);
    }
    this.#loading = false;
  }
}

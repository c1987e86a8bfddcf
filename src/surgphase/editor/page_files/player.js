// The picture. The server has already hidden what must not be seen in it.

import { element } from "../../report/page_files/ribbon.js";
import { api } from "./api.js";
import { button, byId, clamp, sentence } from "./page.js";

/**
 * @import { Picture, Size } from "./api.js"
 * @typedef {{key: string, details: {duration: number, aspect: number, redaction?: string}}} Source
 */

export const SPEEDS = [1, 2, 4, 8, 16];
const STEP_SLACK = 0.2; // Seconds by which a quick picture may be early, so the small copy will do
const SEEK_SLACK = 15; // The same for the first picture after a leap
const REST_MILLISECONDS = 60; // Before the very frame is fetched, if more seeks are likely
const LONE_MILLISECONDS = 150; // They are, if the last two were closer than this.
const VEILS = {
  "": "",
  outside: "Outside view, blurred",
  marked: "Marked as an outside view",
  unsearched: "Blurred, since no model can find this video's outside views yet. Press V to see it.",
};

/** Fill the canvas with a picture. @param {HTMLCanvasElement} canvas @param {Picture} picture */
export function paint(canvas, { image, time, veil }) {
  canvas.getContext("2d")?.drawImage(image, 0, 0, canvas.width, canvas.height);
  canvas.classList.toggle("blurred", Boolean(veil));
  canvas.dataset.time = String(time);
}

export class Player {
  time = 0;
  speed = 4;
  playing = false;
  /** Whether it shows what was hidden automatically. What a person marked stays hidden. */
  revealed = false;
  /** Where playing stops. */
  until = Infinity;
  /** Hears of every change to the above. */
  onchange = () => {};
  #canvas = element("canvas");
  #veil = element("p", "veil");
  #trouble = Object.assign(element("p"), { role: "alert" });
  #tools = element("div", "tools");
  #reveal = this.addTool("Show what is hidden", "V", () => this.reveal());
  #wanted = 0; // Counts the requests for a picture.
  #edition = "";
  #busy = false;
  #sharpening = false;
  #rest = 0;
  #sought = [0, 0]; // When the last two seeks were
  #frame = 0;
  #source;

  /** @param {Source} source @param {HTMLElement} container */
  constructor(source, container = byId("picture")) {
    this.#source = source;
    this.#canvas.width = 1280;
    this.#canvas.height = Math.round(1280 / source.details.aspect);
    this.#reveal.ariaPressed = "false";
    container.classList.add("player");
    container.replaceChildren(this.#canvas, this.#veil, this.#trouble, this.#tools);
    api.startCopy(source.key).catch(() => {}); // The picture's own request will say what is wrong.
  }

  close() {
    this.onchange = () => {};
    this.play(false);
  }

  /** Changes when pictures that were fetched before no longer hold. */
  get edition() {
    return `${this.revealed} ${this.#source.details.redaction}`;
  }

  /** Fetch the picture again if it no longer holds. */
  refresh() {
    if (this.#edition && this.#edition !== this.edition) this.seek(this.time);
  }

  reveal() {
    this.revealed = !this.revealed;
    this.#reveal.ariaPressed = String(this.revealed);
    this.seek(this.time);
  }

  /** A button over the picture. @param {string} label @param {string} key @param {() => unknown} action */
  addTool(label, key, action) {
    const made = button(label, action);
    made.append(element("kbd", "", key));
    return this.#tools.appendChild(made);
  }

  /** @param {number} time */
  seek(time) {
    const last = Math.max(0, this.#source.details.duration - 0.001);
    this.time = Math.round(1000 * clamp(time, 0, last)) / 1000;
    if (time >= Math.min(last, this.until)) this.playing = false;
    this.#wanted++;
    this.#sought = [this.#sought[1], performance.now()];
    this.#edition = this.edition;
    this.#follow();
    this.onchange();
  }

  /** @param {boolean} playing */
  play(playing) {
    cancelAnimationFrame(this.#frame);
    this.playing = playing;
    let before = performance.now();
    const advance = () => {
      // A hidden tab gets no frames, and must not leap ahead when it returns.
      const seconds = Math.min(performance.now() - before, 500) / 1000;
      before = performance.now();
      this.seek(Math.min(this.time + this.speed * seconds, Math.max(this.until, this.time)));
      if (this.playing) this.#frame = requestAnimationFrame(advance);
    };
    if (playing) advance();
    else this.seek(this.time);
  }

  /** One request at a time, always for the latest time. */
  async #follow() {
    if (this.#busy) return;
    this.#busy = true;
    clearTimeout(this.#rest);
    this.#canvas.setAttribute("aria-busy", "true");
    for (let served = -1; served !== this.#wanted;) {
      served = this.#wanted;
      const near = Math.abs(this.time - Number(this.#canvas.dataset.time)) < SEEK_SLACK;
      const slack = this.playing ? this.speed ** 2 / 32 : near ? STEP_SLACK : SEEK_SLACK;
      const { edition } = this;
      await this.#show("moving", slack, () => edition === this.edition);
    }
    this.#busy = false;
    const rest = this.#sought[1] - this.#sought[0] < LONE_MILLISECONDS ? REST_MILLISECONDS : 0;
    if (!this.playing) this.#rest = setTimeout(() => this.#sharpen(), rest);
  }

  /** At rest, the very frame, at full size. */
  async #sharpen() {
    if (this.#sharpening) return;
    this.#sharpening = true;
    for (let served = -1; served !== this.#wanted && !this.#busy && !this.playing;) {
      served = this.#wanted;
      const current = () => served === this.#wanted;
      await this.#show("resting", 0, current);
      if (current()) this.#canvas.setAttribute("aria-busy", "false");
    }
    this.#sharpening = false;
  }

  /** @param {Size} size @param {number} slack @param {() => boolean} stillWanted */
  async #show(size, slack, stillWanted) {
    try {
      const picture = await api.picture(this.#source.key, size, this.time, slack, this.revealed);
      if (stillWanted()) {
        paint(this.#canvas, picture);
        [this.#veil.textContent, this.#trouble.textContent] = [VEILS[picture.veil], ""];
      }
      picture.image.close();
    } catch (error) {
      // An earlier picture must not pass for this moment's.
      this.#canvas.getContext("2d")?.clearRect(0, 0, this.#canvas.width, this.#canvas.height);
      [this.#veil.textContent, this.#trouble.textContent] = ["", sentence(error)];
    }
  }
}

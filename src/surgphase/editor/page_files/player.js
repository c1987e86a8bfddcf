// The picture. It comes from the recording itself, or from the small copy where that is quicker.

import { element } from "../../report/page_files/ribbon.js";
import { api } from "./api.js";
import { byId, clamp, sentence } from "./page.js";

/**
 * @import { Picture, Stretch } from "./api.js"
 * @import { Session } from "./session.js"
 */

export const SPEEDS = [1, 2, 4, 8, 16];
const SMOOTH_SPEED = 2; // Up to here every frame is worth showing, and the copy has too few.
const SEEK_SLACK = 15; // Seconds by which the first picture after a leap may be early
const REST_MILLISECONDS = 60;
const BLURRED_SIDE = 8; // Pixels: too few for a face or a name

/**
 * Fill the canvas with a picture, blurred if its own time is hidden.
 * @param {HTMLCanvasElement} canvas @param {Picture} picture @param {Stretch[]} hidden
 */
export function paint(canvas, { image, time }, hidden) {
  const blurred = hidden.some(([start, end]) => start <= time && time < end);
  const small = blurred && new OffscreenCanvas(BLURRED_SIDE, BLURRED_SIDE);
  if (small) small.getContext("2d")?.drawImage(image, 0, 0, BLURRED_SIDE, BLURRED_SIDE);
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  if (blurred) context.imageSmoothingQuality = "high";
  context.drawImage(small || image, 0, 0, canvas.width, canvas.height);
  canvas.classList.toggle("blurred", blurred);
  canvas.dataset.time = String(time);
}

export class Player {
  time = 0;
  speed = 4;
  playing = false;
  revealed = false;
  /** Hears of every change to the above. */
  onchange = () => {};
  #canvas = element("canvas");
  /** @type {HTMLVideoElement | null} */
  #copy = null;
  #wanted = 0; // Counts the requests for a picture.
  #busy = false;
  #sharpening = false;
  #rest = 0;
  #frame = 0;
  #session;

  /** @param {Session} session */
  constructor(session) {
    this.#session = session;
    this.#canvas.width = 1280;
    this.#canvas.height = Math.round(1280 / session.details.aspect);
    byId("picture").replaceChildren(this.#canvas);
    api.startCopy(session.key).catch(() => {}); // The picture's own request will say what is wrong.
  }

  close() {
    this.onchange = () => {};
    this.play(false);
    this.#copy?.removeAttribute("src");
    this.#copy?.load();
  }

  /** @returns {Stretch[]} */
  get hidden() {
    return this.revealed ? [] : this.#session.details.hidden;
  }

  /** @param {number} time */
  seek(time) {
    const last = Math.max(0, this.#session.details.duration - 0.001);
    this.time = Math.round(1000 * clamp(time, 0, last)) / 1000;
    if (time >= last) this.playing = false;
    this.#wanted++;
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
      this.seek(this.time + this.speed * seconds);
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
      await this.#show(this.#quickPicture(), () => true);
    }
    this.#busy = false;
    if (!this.playing) this.#rest = setTimeout(() => this.#sharpen(), REST_MILLISECONDS);
  }

  /** At rest, the very frame, at full size. */
  async #sharpen() {
    if (this.#sharpening) return;
    this.#sharpening = true;
    for (let served = -1; served !== this.#wanted && !this.#busy && !this.playing;) {
      served = this.#wanted;
      const current = () => served === this.#wanted;
      await this.#show(api.picture(this.#session.key, "resting", this.time), current);
      if (current()) this.#canvas.setAttribute("aria-busy", "false");
    }
    this.#sharpening = false;
  }

  /** @param {Promise<Picture>} coming @param {() => boolean} stillWanted */
  async #show(coming, stillWanted) {
    let trouble = "";
    try {
      const picture = await coming;
      if (stillWanted()) paint(this.#canvas, picture, this.hidden);
      if (picture.image instanceof ImageBitmap) picture.image.close();
    } catch (error) {
      // An earlier picture must not pass for this moment's.
      this.#canvas.getContext("2d")?.clearRect(0, 0, this.#canvas.width, this.#canvas.height);
      trouble = sentence(error);
    }
    if (this.#canvas.isConnected) byId("no-picture").textContent = trouble;
  }

  async #quickPicture() {
    const { key, details } = this.#session;
    const smooth = this.playing && this.speed <= SMOOTH_SPEED;
    const copied = details.copy_rate && !smooth && (await this.#fromCopy(details.copy_rate));
    const near = Math.abs(this.time - Number(this.#canvas.dataset.time)) < SEEK_SLACK;
    const slack = this.playing ? this.speed ** 2 / 32 : near ? 0 : SEEK_SLACK;
    return copied || api.picture(key, "moving", this.time, slack);
  }

  /**
   * Seeking for every frame has no limit of speed, and tells each frame's time for the blur.
   * @param {number} rate @returns {Promise<Picture | null>}
   */
  async #fromCopy(rate) {
    this.#copy ??= Object.assign(element("video"), {
      muted: true,
      playsInline: true,
      preload: "auto",
      src: api.copyAddress(this.#session.key),
    });
    const copy = this.#copy;
    if (copy.error || copy.readyState < copy.HAVE_METADATA) return null;
    const time = Math.floor(this.time * rate) / rate;
    const found = await new Promise((resolve) => {
      copy.onseeked = () => resolve(true);
      copy.onerror = copy.onemptied = () => resolve(false);
      copy.currentTime = time + 0.5 / rate;
    });
    return found ? { image: copy, time } : null;
  }
}

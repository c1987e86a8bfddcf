// What a person hides everywhere: an outside view that was missed, and masks over the picture.

import { clock, element } from "../../report/page_files/ribbon.js";
import { api, json } from "./api.js";
import { button, clamp, count, sentence, toast } from "./page.js";
import { paint } from "./player.js";

/**
 * @import { Stretch } from "./api.js"
 * @import { Player } from "./player.js"
 * @import { Session } from "./session.js"
 * @typedef {[left: number, top: number, right: number, bottom: number]} Mask
 * @typedef {{tower?: string, view?: Stretch | null, mask?: Mask | null}} Hidden
 * @typedef {{marks: Hidden[], tower: string, videos: number}} Marked
 */

const SMALLEST = 0.01; // Of the picture's side. A shorter drag is a click.
const MOMENT = 0.04; // Seconds. The server adds a margin.

export class Hiding {
  #session;
  #player;
  #selection;

  /** @param {Session} session @param {Player} player @param {() => {start: number, end: number} | null} selection */
  constructor(session, player, selection) {
    this.#session = session;
    this.#player = player;
    this.#selection = selection;
    player.addTool("Hide this view", "H", () => this.hideView());
    player.addTool("Masks", "M", () => this.drawMasks());
  }

  /** The selection, or else this moment. */
  async hideView() {
    const { time } = this.#player;
    const { start, end } = this.#selection() ?? { start: time, end: time + MOMENT };
    try {
      await this.#send("POST", { view: [start, end] });
      toast(`${span([start, end])} is hidden, with 2 seconds on each side. M takes it back.`);
    } catch (error) {
      toast(`It is not hidden. ${sentence(error)}`);
    }
  }

  async drawMasks() {
    this.#player.play(false);
    const { key, details } = this.#session;
    const canvas = Object.assign(element("canvas"), { width: 1280, height: 1280 / details.aspect });
    const easel = element("div", "easel", canvas);
    const wholeTower = Object.assign(element("input"), { type: "checkbox" });
    const [scope, list] = [element("span"), element("ul")];
    const trouble = Object.assign(element("p"), { role: "alert" });
    /** @type {HTMLDialogElement} */
    const dialog = element(
      "dialog",
      "",
      element("h2", "", "Masks and hidden views"),
      element("p", "", "Drag over what must never be seen, such as a name or a room camera."),
      easel,
      element("label", "", wholeTower, scope),
      trouble,
      list,
      element(
        "p",
        "aside",
        "The model gets masks at the next update. Earlier clips and review copies have to be made again.",
      ),
      element(
        "form",
        "",
        button("Done", () => dialog.close(), "primary"),
      ),
    );
    let tower = "";

    /** @param {string} method @param {Hidden} [mark] */
    const change = async (method, mark) => {
      try {
        const marked = await this.#send(method, mark);
        tower = marked.tower;
        scope.textContent = `New masks are for the tower ${tower}: ${count(marked.videos, "video")} so far`;
        const masks = marked.marks.filter((each) => each.mask);
        easel.replaceChildren(canvas, ...masks.map((each, k) => box(each.mask ?? [], k + 1)));
        list.replaceChildren(
          ...marked.marks.map((each) => {
            const owner = each.tower ? `the tower ${each.tower}` : "this video";
            const text = each.view
              ? span(each.view)
              : `Mask ${masks.indexOf(each) + 1}, of ${owner}`;
            const remove = button("Remove", () => change("DELETE", each));
            return element("li", "", text, remove);
          }),
        );
        paint(
          canvas,
          await api.picture(key, "resting", this.#player.time, 0, this.#player.revealed),
        );
        trouble.textContent = "";
      } catch (error) {
        easel.querySelector(".new")?.remove();
        trouble.textContent = sentence(error);
      }
    };

    easel.onpointerdown = (down) => {
      easel.setPointerCapture(down.pointerId);
      let drawn = easel.appendChild(element("div", "new"));
      easel.onpointermove = (move) => {
        drawn.remove();
        drawn = easel.appendChild(box(dragged(easel, down, move)));
      };
      easel.onpointerup = easel.onpointercancel = (up) => {
        easel.onpointermove = easel.onpointerup = easel.onpointercancel = null;
        const mask = dragged(easel, down, up);
        const side = Math.min(mask[2] - mask[0], mask[3] - mask[1]);
        if (up.type !== "pointerup" || side < SMALLEST) drawn.remove();
        else change("POST", { mask, tower: wholeTower.checked ? tower : "" });
      };
    };
    dialog.id = "masks";
    dialog.ariaLabel = "Masks and hidden views";
    dialog.onclose = () => dialog.remove();
    document.body.appendChild(dialog).showModal();
    await change("GET");
  }

  /** @param {string} method @param {Hidden} [mark] @returns {Promise<Marked>} */
  async #send(method, mark) {
    const marked = await json(method, `videos/${this.#session.key}/hidden`, mark);
    if (mark) await this.#session.renew();
    return marked;
  }
}

/** @param {Stretch} view */
function span([start, end]) {
  return end - start < 1 ? `The view at ${clock(start)}` : `${clock(start)} to ${clock(end)}`;
}

/** @param {number[]} mask @param {number} [number] A mask that is being drawn has none. */
function box([left, top, right, bottom], number) {
  const made = element("div", number ? "" : "new", number ? String(number) : "");
  made.style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
  return made;
}

/** @param {HTMLElement} easel @param {PointerEvent} a @param {PointerEvent} b @returns {Mask} */
function dragged(easel, a, b) {
  const { x, y, width, height } = easel.getBoundingClientRect();
  const share = (/** @type {number} */ value) => Number(clamp(value, 0, 1).toFixed(4));
  const across = [a, b].map((each) => share((each.clientX - x) / width));
  const down = [a, b].map((each) => share((each.clientY - y) / height));
  return [Math.min(...across), Math.min(...down), Math.max(...across), Math.max(...down)];
}

// The walk on the screen: a question with its pictures, an example, and at last the summary.

import { clock, element } from "../../report/page_files/ribbon.js";
import { api, NO_OPERATION } from "./api.js";
import { allOf, alters, confirmation, moment, runs, seconds, stretches, within } from "./edits.js";
import { button, byId, clamp, count, fromTo, named, sentence, toast } from "./page.js";
import { paint } from "./player.js";
import * as walk from "./steps.js";

/**
 * @import { Change, Example } from "./api.js"
 * @import { Gesture, View } from "./edits.js"
 * @import { Player } from "./player.js"
 * @import { Session } from "./session.js"
 * @import { Step } from "./steps.js"
 * @import { Timeline } from "./timeline.js"
 */

const AROUND = 2; // Samples on either side of a change, for its example and for playing it
const SLACK = 0.2; // Seconds by which a picture may be early, so that the small copy will do
const STEADY_MILLISECONDS = 300; // A second tap within this time was meant for the earlier pictures.

export class Walk {
  open = false;
  /** The question with its earlier, wider forms. With none, the summary shows. @type {Step[]} */
  #trail = [];
  /** The questions that are not asked again. @type {string[]} */
  #passed = [];
  /**
   * For undoing each answer: `#passed` before it, whether it was an edit, and the latest edit then.
   * @type {{passed: string[], edits: boolean, latest?: Change[]}[]}
   */
  #answers = [];
  /** What the question was made from. */
  #state = "";
  #steadying = 0;
  /** @type {{canvas: HTMLCanvasElement, key: string, time: number}[]} */
  #blank = [];
  #loading = false;
  /** @type {Promise<Example[]> | null} */
  #examples = null;
  /** Follows the playhead. */
  #onmove = () => {};
  #resizing = new ResizeObserver(() => this.#arrange());
  #session;
  #player;
  #timeline;

  /** @param {Session} session @param {Player} player @param {Timeline} timeline */
  constructor(session, player, timeline) {
    this.#session = session;
    this.#player = player;
    this.#timeline = timeline;
    this.#resizing.observe(byId("stills"));
  }

  close() {
    this.#resizing.disconnect();
    clearTimeout(this.#steadying);
    this.toggle(false);
  }

  /** @param {boolean} open */
  toggle(open) {
    [this.open, this.#state, this.#blank, this.#onmove] = [open, "", [], () => {}];
    [this.#passed, this.#answers] = [[], []];
    byId("editor").classList.toggle("walking", open);
    this.#timeline.select(null);
    this.#timeline.highlight(null);
    for (const id of ["question", "hint", "stills", "answers", "example"])
      byId(id).replaceChildren();
    this.draw();
  }

  /** The questions that are left. */
  get left() {
    const { view, doubts } = this.#session;
    return walk.steps(view, doubts, this.#passed);
  }

  /** The last answer, even one that changed no label, unless another edit came after it. */
  undo() {
    const last = this.#answers.at(-1);
    if (!last || last.latest !== this.#session.history.done.at(-1)) return this.#session.undo();
    this.#answers.pop();
    this.#passed = last.passed;
    return last.edits ? this.#session.undo() : this.draw();
  }

  follow() {
    this.#onmove();
  }

  /** The question stays as long as the labels do. */
  draw() {
    if (!this.open) return;
    const { stale, view, trouble } = this.#session;
    this.#wait();
    if (stale) return void (trouble && byId("hint").replaceChildren(trouble));
    const labels = stretches(view.pieces).map(({ end, phase, person }) => [end, phase, person]);
    const state = JSON.stringify([labels, this.#passed]);
    if (state !== this.#state) {
      [this.#state, this.#trail] = [state, this.left.slice(0, 1)];
      this.#show(true);
    } else if (byId("stills").dataset.edition !== this.#player.edition) this.#show(false);
  }

  /** No answer is taken while the question is about to change, or just has. */
  #wait(steadying = this.#steadying) {
    this.#steadying = steadying;
    const busy = this.#session.stale || Boolean(steadying);
    byId("walk").setAttribute("aria-busy", String(busy));
    byId("stills").inert = byId("answers").inert = busy;
  }

  /** An answer that changes nothing skips the question. @param {Step | Gesture} next */
  #go(next, passed = [...this.#passed]) {
    if ("strokes" in next) {
      const [question] = this.#trail;
      const edits = this.#session.changes(next).length > 0;
      if (question && (!edits || question.kind === "doubt"))
        this.#passed.push(walk.nameOf(question));
      if (edits) this.#session.vouch(next);
      this.#answers.push({ passed, edits, latest: this.#session.history.done.at(-1) });
      this.#state = "";
      this.draw();
    } else {
      this.#trail.push(next);
      this.#show(next.focus !== this.#trail.at(-2)?.focus);
    }
  }

  /** @param {boolean} seek */
  #show(seek) {
    const [step, { view }, left] = [this.#trail.at(-1), this.#session, this.left.length];
    [this.#blank, this.#onmove] = [[], () => {}];
    clearTimeout(this.#steadying);
    this.#steadying = setTimeout(() => this.#wait(0), STEADY_MILLISECONDS);
    this.#wait();
    byId("stills").dataset.edition = this.#player.edition;
    byId("walk").dataset.kind = step?.kind ?? "summary";
    byId("left").textContent = left ? `${count(left, "question")} left` : "No questions left";
    byId("walked", HTMLProgressElement).value = left ? 1 - left / (this.#answers.length + left) : 1;
    byId("example").replaceChildren();
    this.#timeline.preview([]);
    this.#timeline.highlight(null);
    if (step) this.#pose(view, step, seek);
    else this.#summarise(view);
    this.#arrange();
  }

  /** @param {View} view @param {Step} step @param {boolean} seek */
  #pose(view, step, seek) {
    const times = walk.strip(view, step);
    this.#timeline.highlight({ start: times[0], end: times[times.length - 1] });
    if (seek) this.#look(clamp(step.focus, times[0], times[times.length - 1]));
    const answers =
      step.kind === "doubt" ? this.#check(view, step, times) : this.#ask(view, step, times);
    const play = () => {
      this.#player.seek(times[0] - AROUND * view.sample);
      this.#player.until = times[times.length - 1] + AROUND * view.sample;
      this.#player.play(true);
    };
    byId("answers").replaceChildren(
      ...answers,
      button("Play these", play),
      this.#back(),
      button("Skip", () => this.#go({ strokes: [] }), "quiet"),
    );
    this.#onmove();
  }

  /** In as many columns as make the pictures largest. */
  #arrange() {
    const { clientWidth, clientHeight, childElementCount, style } = byId("stills");
    const { aspect } = this.#session.details;
    const height = (/** @type {number} */ columns) =>
      Math.min(
        clientWidth / columns / aspect,
        clientHeight / Math.ceil(childElementCount / columns),
      );
    const [best] = [2, 3, 4, 5, 6].sort((a, b) => height(b) - height(a));
    style.setProperty("--columns", String(best));
  }

  /** To the wider pictures or the summary, or else to before the last answer. */
  #back() {
    const narrowed = this.#trail.length > Math.min(1, this.left.length);
    const back = () => {
      if (!narrowed) return this.undo();
      this.#trail.pop();
      this.#show(false);
    };
    const disabled = !(narrowed || this.#answers.length || this.#session.history.done.length);
    return Object.assign(button(narrowed ? "Back" : "Undo", back, "quiet back"), { disabled });
  }

  /** @param {View} view @param {Step} step @param {number[]} times */
  #ask(view, step, times) {
    const { before, after, bounds, marked, rejected } = step;
    const ends = after === NO_OPERATION;
    const choice = this.#choice(after, before, (after) =>
      this.#go({ ...step, after, guessed: undefined }),
    );
    const unguessed = step.kind === "missed" && view.guided;
    const question = unguessed
      ? ["The model found no ", choice, ". Does it start here?"]
      : ["Where does ", choice, " start?"];
    byId("question").replaceChildren(...(ends ? ["Where does the operation end?"] : question));
    const closes = walk.closes(view, step);
    const labelled = [
      closes ? `all since ${clock(step.scope.start)}` : `${+view.sample.toFixed(1)} s on each side`,
      ...rejected.map(fromTo),
      ...(marked.length ? ["replaces the marks that it moves past"] : []),
    ];
    byId("hint").replaceChildren(
      ends ? "Tap the first picture after the end of " : "Tap its first picture, right after ",
      this.#choice(before, after, (before) => this.#go({ ...step, before })),
      element("span", "aside", ` That labels ${labelled.join(", and ")}.`),
    );
    byId("stills").replaceChildren(
      ...times.map((time, index) => {
        const next = walk.tap(view, step, times, index);
        const sets = "strokes" in next;
        const guess = time === step.guessed && !marked.length && element("em", "", "Model");
        const still = this.#answer("", next, () => this.#look(time));
        const caption = element(
          "span",
          "",
          element("b", "", clock(time)),
          sets ? `Starts here${this.#replaced(next)}` : "About here",
        );
        still.append(this.#canvas(this.#session.key, time), caption, guess || "");
        still.classList.toggle("sets", sets);
        return still;
      }),
    );
    this.#showExample(step, view.sample);

    const here = button("", () => this.#go(walk.answer(view, step, this.#player.time)));
    this.#onmove = () => {
      const { time } = this.#player;
      here.disabled = time < bounds.start || time > bounds.end;
      const replaced = here.disabled ? "" : this.#replaced(walk.answer(view, step, time));
      here.textContent = `Starts at ${clock(Math.floor(time))}${replaced}`;
      here.title = "At the picture in the player";
    };
    const instead = walk.doesNotHappen(view, step, times);
    const absent = () => this.#passed.push(walk.nameOf({ kind: "missed", after }));
    const [fill] = instead && "strokes" in instead ? instead.strokes : [];
    const never = this.#answer(ends ? "It goes on" : "Does not happen", instead, absent);
    if (fill) never.append(element("small", "", `${fromTo(fill)} is the phase before`));
    return [
      this.#answer("← Earlier", walk.elsewhere(view, step, times, -1)),
      this.#answer("Later →", walk.elsewhere(view, step, times, 1)),
      never,
      here,
    ];
  }

  /** @param {View} view @param {Step} step @param {number[]} times */
  #check(view, { before, scope }, times) {
    byId("question").replaceChildren(
      `Is all of ${fromTo(scope)} `,
      named(before, view.phases),
      "?",
    );
    const say = (/** @type {string} */ phase) => this.#go(moment(view, this.#player.time, phase));
    const moving = element("span");
    byId("hint").replaceChildren(
      "If not, tap a picture that differs. ",
      moving,
      this.#choice("", before, say),
    );
    const stills = times.map((time) => {
      const still = button("", () => this.#look(time));
      still.append(
        this.#canvas(this.#session.key, time),
        element("span", "", element("b", "", clock(time))),
      );
      return still;
    });
    byId("stills").replaceChildren(...stills);
    this.#onmove = () => {
      const { time } = this.#player;
      moving.textContent = `The moment at ${clock(Math.floor(time))} is `;
      for (const [index, still] of stills.entries())
        still.ariaCurrent = String(times[index] === time);
    };
    return [
      Object.assign(this.#answer("Yes, all of it", allOf(scope, before)), { className: "primary" }),
    ];
  }

  /** @param {View} view */
  #summarise(view) {
    const { key, details } = this.#session;
    const all = runs(view.pieces);
    const whole = confirmation(view, { start: 0, end: details.duration });
    const absent = view.phases.filter((phase) => all.every((run) => run.phase !== phase));
    const blank = seconds(all.filter((run) => !run.phase));
    byId("question").replaceChildren(
      whole.strokes.length
        ? "Is this the operation?"
        : blank
          ? "Part of it has no label"
          : "All of it is labelled",
    );
    byId("hint").replaceChildren(
      "Tap a phase to move its start.",
      absent.length ? ` Not in it: ${absent.join(", ")}.` : "",
      blank ? ` ${clock(blank)} has no label, and confirming gives it none.` : "",
    );
    /** @param {Step} step @param {number} time @param {(Node | string)[]} caption */
    const card = (step, time, ...caption) => {
      const made = this.#answer("", step);
      made.append(this.#canvas(key, time), element("span", "", ...caption));
      return made;
    };
    const cards = all.map((run, index) => {
      const step = run.phase
        ? walk.changeAt(view, index, true)
        : walk.look(view, run, NO_OPERATION);
      const people = new Set(within(view.pieces, run).flatMap((p) => (p.who ? [p.who] : [])));
      const facts = [
        `From ${clock(run.start)}, for ${clock(run.end - run.start)}`,
        [...people].join(", "),
      ];
      const title = run.phase ? named(run.phase, view.phases) : "No label";
      return card(step, run.start, title, ...facts.map((fact) => element("small", "", fact)));
    });
    const endings = all.at(-1)?.phase === NO_OPERATION ? [] : walk.missed(view, NO_OPERATION);
    const last = endings.map((step) =>
      card(step, step.bounds.end, "The end", element("small", "", "Tap if it is sooner")),
    );
    byId("stills").replaceChildren(...cards, ...last);

    const next = async () => {
      const { rows } = await api.worklist();
      const row = rows.find((each) => each.key !== key && each.standing !== "done");
      if (!row) toast("No other video is left to check.");
      location.hash = row ? `${row.key}/walk` : "";
    };
    const confirm = this.#answer(`Confirm the rest (${clock(seconds(whole.strokes))})`, whole);
    const onward = button("Next video", () => next().catch((error) => toast(sentence(error))));
    (whole.strokes.length ? confirm : onward).classList.add("primary");
    byId("answers").replaceChildren(
      ...(whole.strokes.length ? [confirm] : []),
      onward,
      this.#back(),
    );
  }

  /** How much of people's marks an answer would replace, in words. @param {Gesture} gesture */
  #replaced(gesture) {
    const time = seconds(this.#session.changes(gesture).filter((each) => each.was && alters(each)));
    return time ? `, replacing ${clock(time)}` : "";
  }

  /** Pointing at it shows what it would change. @param {string} label @param {Step | Gesture | null} next @param {() => unknown} also */
  #answer(label, next, also = () => {}) {
    const made = button(label, () => {
      const passed = [...this.#passed];
      also();
      if (next) this.#go(next, passed);
    });
    const changes = () => (next && "strokes" in next ? this.#session.changes(next) : []);
    made.onpointerenter = made.onfocus = () => this.#timeline.preview(changes());
    made.onpointerleave = made.onblur = () => this.#timeline.preview([]);
    return Object.assign(made, { disabled: !next });
  }

  /** @param {string} phase @param {string} but @param {(phase: string) => unknown} onchoice */
  #choice(phase, but, onchoice) {
    const { phases } = this.#session.details;
    const offered = [...phases, NO_OPERATION].filter((each) => each !== but);
    const options = offered.map((each) => new Option(each, each, false, each === phase));
    const select = element(
      "select",
      "",
      ...(phase ? [] : [new Option("another phase…", "")]),
      ...options,
    );
    select.ariaLabel = "Phase";
    select.onchange = () => select.value && onchoice(select.value);
    return element("span", "phase", phase && named(phase, phases).firstChild, select);
  }

  /** @param {number} time */
  #look(time) {
    this.#player.play(false);
    this.#player.seek(time);
  }

  /** @param {Step} step @param {number} sample */
  async #showExample(step, sample) {
    this.#examples ??= api.examples(this.#session.key).catch(() => []);
    const alike = (await this.#examples).filter((each) => each.after === step.after);
    const example = alike.find((each) => each.before === step.before) ?? alike[0];
    if (step !== this.#trail.at(-1) || !example) return;
    /** @param {string} phase @param {number} time */
    const figure = (phase, time) => {
      const caption = element("figcaption", "", named(phase, this.#session.details.phases));
      return element("figure", "", this.#canvas(example.key, Math.max(0, time)), caption);
    };
    byId("example").replaceChildren(
      element(
        "h3",
        "",
        "As marked in ",
        element("bdi", "", example.name),
        ` at ${clock(example.time)}`,
      ),
      figure(example.before, example.time - AROUND * sample),
      figure(example.after, example.time + AROUND * sample),
    );
  }

  /** It fills when its turn comes. @param {string} key @param {number} time */
  #canvas(key, time) {
    const width = 640;
    const canvas = Object.assign(element("canvas"), {
      width,
      height: width / this.#session.details.aspect,
    });
    this.#blank.push({ canvas, key, time });
    this.#load();
    return canvas;
  }

  async #load() {
    if (this.#loading) return;
    this.#loading = true;
    for (let still = this.#blank.shift(); still; still = this.#blank.shift()) {
      const { canvas, key, time } = still;
      const revealed = this.#player.revealed && key === this.#session.key;
      // The player says what is wrong with a video.
      const picture = await api.picture(key, "moving", time, SLACK, revealed).catch(() => null);
      if (!picture) continue;
      paint(canvas, picture);
      canvas.dataset.veil = picture.veil;
    }
    this.#loading = false;
  }
}

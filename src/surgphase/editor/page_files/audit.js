// The audit: where it stands, and its moments one at a time. The shapes are those of audit.py.

import { clock, element } from "../../report/page_files/ribbon.js";
import { api, json, NO_OPERATION } from "./api.js";
import { button, byId, count, digitOf, named, sentence } from "./page.js";
import { Player, paint } from "./player.js";
import { signIn, who } from "./who.js";

/**
 * @import { Estimate, Picture } from "./api.js"
 * @typedef {{key: string, time: number, duration: number, aspect: number, phase?: string}} Question
 * @typedef {object} State
 * @property {string[]} phases
 * @property {Question[]} questions
 * @property {[key: string, name: string, annotated: boolean][]} operations
 * @property {{moments: [answered: number, drawn: number], notes: string[]}} progress
 * @property {Estimate | null} estimate
 */

const CANNOT_TELL = "cannot tell";
const MOMENTS = 100;
const OPERATIONS = 5;
const CONTEXT = [-0.03, -0.01, 0.01, 0.03]; // The pictures around a moment, in shares of its video

/** @type {State} */
let state;
let index = 0;
let ready = false; // Whether the moment is on the screen, and its last answer saved
/** @type {Player | null} */
let player = null;
/** @type {Map<Question, Promise<(Picture | null)[]>>} */
let fetched = new Map();

/** Shows a failure, and leaves the page as it was. @param {() => Promise<unknown>} work */
async function attempt(work) {
  byId("trouble").textContent = "";
  await work().catch((error) => byId("trouble").replaceChildren(sentence(error)));
}

/** @param {Promise<State>} coming */
async function overview(coming = json("GET", "audit")) {
  player?.close();
  ready = false;
  state = await coming;
  const { estimate, progress, questions, operations } = state;
  const [answered] = progress.moments;
  const figure = estimate && `${Math.round(estimate.accuracy)}% right`;
  const bounds = estimate && `${Math.round(estimate.low)} to ${Math.round(estimate.high)}%`;
  byId("result").replaceChildren(
    ...(figure ? [element("b", "", figure), `90% interval: ${bounds}. ${estimate.note}`] : []),
    ...(answered && !figure ? [`${count(answered, "answer")} so far give no figure yet.`] : []),
    ...progress.notes.map((note) => element("p", "trouble", note)),
  );
  byId("start").textContent = questions.length
    ? `Judge ${count(questions.length, "moment")}`
    : `Draw ${MOMENTS} ${answered ? "more " : ""}moments`;
  const links = operations.map(([key, name, annotated]) => {
    const link = Object.assign(element("a", "", element("bdi", "", name)), { href: `./#${key}` });
    return element("li", "", link, annotated && element("span", "tag", "Annotated"));
  });
  byId("operations").replaceChildren(...links);
  [byId("overview").hidden, byId("question").hidden] = [false, true];
}

/** The moment's own picture, then its context. Null lies beyond the video. @param {Question} question */
function pictures(question) {
  const { key, time, duration } = question;
  const near = CONTEXT.map((share) => time + share * duration);
  const around = (/** @type {number} */ at) =>
    at >= 0 && at < duration ? api.picture(key, "moving", at, duration / 400) : null;
  return (
    fetched.get(question) ?? Promise.all([api.picture(key, "resting", time), ...near.map(around)])
  );
}

/** @param {Picture | null} picture @param {number} width @param {Question} question */
function canvasOf(picture, width, { aspect }) {
  const canvas = Object.assign(element("canvas"), { width, height: Math.round(width / aspect) });
  if (picture) paint(canvas, picture);
  return canvas;
}

/** @param {number} next */
async function ask(next) {
  const question = state.questions[next];
  if (!question) return overview();
  player?.close();
  [player, index, ready] = [null, next, false];
  byId("question").ariaBusy = "true";
  const [own, ...around] = await pictures(question).catch((error) => {
    byId("trouble").textContent = sentence(error);
    return []; // It can still be answered with "cannot tell".
  });
  const following = state.questions[next + 1];
  fetched = new Map(following ? [[following, pictures(following)]] : []);
  for (const each of fetched.values()) each.catch(() => fetched.clear());

  const veil = element("p", "", own?.veil ? "Blurred. Play, and press V to see it." : "");
  byId("picture").className = "player";
  byId("picture").replaceChildren(canvasOf(own ?? null, 1280, question), veil);
  const figures = around.map((picture) => {
    const gap = picture ? picture.time - question.time : 0;
    const words = picture
      ? `${Math.abs(gap) < 10 ? `${Math.abs(gap).toFixed(1)} s` : clock(Math.abs(gap))} ${gap < 0 ? "before" : "after"}`
      : "No video";
    return element(
      "figure",
      "",
      canvasOf(picture, 640, question),
      element("figcaption", "", words),
    );
  });
  byId("context").replaceChildren(...figures);
  byId("count").textContent = `${next + 1} of ${state.questions.length}`;
  byId("place").textContent = `At ${clock(question.time)} of ${clock(question.duration)}`;
  byId("position", HTMLProgressElement).value = question.time / question.duration;
  byId("back", HTMLButtonElement).disabled = !next;
  const choices = [...state.phases, NO_OPERATION, CANNOT_TELL].map((phase) => {
    const made = button("", () => attempt(() => answer(phase)));
    if (phase === CANNOT_TELL) made.append(element("kbd", "", "X"), "Cannot tell");
    else made.append(named(phase, state.phases));
    return Object.assign(made, { ariaPressed: String(phase === question.phase) });
  });
  byId("choices").replaceChildren(...choices);
  [byId("overview").hidden, byId("question").hidden] = [true, false];
  [byId("question").ariaBusy, ready] = ["false", true];
}

/** @param {string | undefined} phase */
async function answer(phase) {
  const question = state.questions[index];
  if (!(ready && phase && question)) return;
  ready = false;
  const body = { time: question.time, was: question.phase ?? "", phase, who: await who() };
  const stored = await json("POST", `audit/answers/${question.key}`, body).finally(() => {
    ready = true;
  });
  question.phase = stored;
  byId("saved").textContent = stored === phase ? "Saved" : "A colleague had answered that one";
  await ask(index + 1);
}

function play() {
  const question = state.questions[index];
  if (!(ready && question)) return;
  const reach = question.duration * Math.max(...CONTEXT);
  player ??= new Player({ key: question.key, details: question });
  const own = player;
  own.onchange = () => {};
  if (own.playing) own.play(false);
  else {
    [own.speed, own.until] = [Math.max(1, Math.min(reach / 4, 8)), question.time + reach / 3];
    own.seek(question.time - reach / 3);
    own.play(true);
  }
  // At rest, the screen always shows the moment that is asked about.
  own.onchange = () => {
    byId("picture").classList.toggle("playing", own.playing);
    if (!own.playing && own.time !== question.time) own.seek(question.time);
  };
  own.onchange();
}

/** @param {number} moments @param {number} operations */
const draw = (moments, operations) =>
  overview(json("POST", "audit/draws", { moments, operations }));
const back = () => ready && index && attempt(() => ask(index - 1));
byId("start").onclick = () =>
  attempt(async () => {
    byId("start").inert = true;
    try {
      if (!state.questions.length) await draw(MOMENTS, 0);
      await ask(0);
    } finally {
      byId("start").inert = false;
    }
  });
byId("draw").onclick = () =>
  confirm(`Draw ${OPERATIONS} operations? Each is to be annotated whole, with no guess.`) &&
  attempt(() => draw(0, OPERATIONS));
byId("pause").onclick = () => ready && attempt(() => overview());
[byId("play").onclick, byId("back").onclick] = [play, back];
addEventListener("keydown", (event) => {
  const typing = document.querySelector("dialog[open]") || byId("question").hidden;
  if (typing || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const digit = digitOf(event);
  /** @type {Record<string, (() => unknown) | undefined>} */
  const commands = {
    " ": play,
    arrowleft: back,
    v: () => player?.reveal(),
    x: () => attempt(() => answer(CANNOT_TELL)),
  };
  const choose = () => attempt(() => answer([NO_OPERATION, ...state.phases][digit ?? -1]));
  const command = digit === null ? commands[event.key.toLowerCase()] : choose;
  if (!command) return;
  event.preventDefault();
  command();
});
// The space bar must never press the button that happens to have the focus.
addEventListener("keyup", (event) => {
  if (event.key === " " && !byId("question").hidden) event.preventDefault();
});

await signIn();
attempt(() => overview());

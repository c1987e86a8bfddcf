// The walk through an operation, as functions of timelines alone: which question comes next, which
// pictures it shows, and what each answer means.

import { NO_OPERATION } from "./api.js";
import { allOf, at, boundary, heldUntil, rounded, runs, stretches, within } from "./edits.js";

/**
 * @import { Doubt } from "./api.js"
 * @import { Gesture, Range, View } from "./edits.js"
 * @typedef {object} Step
 * @property {"change" | "missed" | "doubt"} kind A doubt asks whether all its bounds are `before`.
 * @property {string} before
 * @property {string} after
 * @property {Range} bounds The earliest and the latest time at which the change may lie
 * @property {Range} bracket The same, after the answers so far
 * @property {number} focus Where it is likeliest. The pictures lie closest there.
 * @property {number} [guessed] Where the screen has the change now, if it has it
 * @property {number} spread Seconds: how far from the focus it is as likely as not
 * @property {Range} scope See `boundary`.
 * @property {Range[]} marked A person's marks that give way to the answer
 * @property {Range[]} rejected Guesses that do so, since their phase is said not to happen
 */

export const PICTURES = 12;
export const WORTH_A_LOOK = 0.25; // The least chance of error for which a doubt becomes a step
const MOST_LOOKS = 3; // A weak model doubts everything, and the walk must end.
const SPREAD = 0.05; // Of the length of an average phase

/**
 * What is left to ask, in order. A phase that is missing comes before the change at which it
 * would belong, since that change would name the wrong phase.
 * @param {View} view @param {Doubt[]} doubts @param {string[]} passed See `nameOf`.
 * @returns {Step[]}
 */
export function steps(view, doubts, passed) {
  const open = (/** @type {Step} */ step) => !passed.includes(nameOf(step));
  const all = runs(view.pieces);
  const missing = view.phases.filter((p) => all.every((r) => r.phase !== p));
  const marked = all.map((run) => within(view.pieces, run).some((each) => each.person));
  // The model may cling to its old guess beside the place to which a person has moved the change.
  const remnants = all.map(
    (run, i) =>
      !marked[i] &&
      all[i - 1]?.phase === all[i + 1]?.phase &&
      [i - 2, i + 2].some((k) => marked[k] && all[k].phase === run.phase),
  );
  const guessed = all.map(
    ({ start }) =>
      view.guided &&
      start > 0 &&
      view.pieces.some((p) => !p.person && [p.start, p.end].includes(start)),
  );
  const changes = all.flatMap((run, index) => {
    if (!guessed[index] || remnants[index - 1]) return [];
    return [remnants[index] ? look(view, run, all[index - 1].phase) : changeAt(view, index)];
  });
  const found = [...missing.flatMap((phase) => missed(view, phase)), ...changes].filter(open);
  if (view.guided) found.sort((a, b) => a.focus - b.focus);
  // A doubt at a change is about where that lies, which has its own step.
  const looks = doubts
    .filter(
      ({ start, end }) => !all.some((r, i) => guessed[i] && start <= r.start && r.start <= end),
    )
    .flatMap((doubt) => within([at(stretches(view.pieces), (doubt.start + doubt.end) / 2)], doubt))
    .flatMap((own) => (own.person ? [] : [look(view, own, own.phase)]));
  const looked = passed.filter((name) => name.startsWith("doubt")).length;
  return [...found, ...looks.filter(open).slice(0, Math.max(0, MOST_LOOKS - looked))];
}

/** What a step is remembered by, if it is not to be asked again. @param {Pick<Step, "kind" | "after"> & Partial<Step>} step */
export function nameOf({ kind, before, after, scope }) {
  return kind + JSON.stringify(kind === "missed" ? [after] : [before, after, scope?.start]);
}

/** "Is all of this `phase`?" @param {View} view @param {Range} range @param {string} phase @returns {Step} */
export function look(view, { start, end }, phase) {
  const step = stepOver(view, { start, end }, (start + end) / 2);
  const bracket = { start, end: Math.max(start, rounded(end - view.sample)) };
  return {
    ...step,
    kind: "doubt",
    before: phase,
    after: phase,
    bounds: bracket,
    bracket,
    spread: end - start,
  };
}

/** The change that opens run `index`. Asked `again`, it may move over a person's marks. @param {View} view @param {number} index @returns {Step} */
export function changeAt(view, index, again = false) {
  const [all, parts] = [runs(view.pieces), stretches(view.pieces)];
  const right = all[index];
  const left = all[index - 1] ?? { ...right, end: 0, phase: NO_OPERATION };
  const scope = { start: left.start, end: right.end };
  const step = stepOver(view, again ? scope : gapAround(view, right.start), right.start);
  const marked = again ? within(parts, scope).filter((each) => each.person) : [];
  return {
    ...step,
    before: left.phase || NO_OPERATION,
    after: right.phase,
    guessed: right.start,
    marked,
  };
}

/** By the phases' usual order, it would follow the latest of those before it. @param {View} view @param {string} phase @returns {Step[]} */
export function missed(view, phase) {
  const earlier = view.phases.slice(0, [...view.phases, NO_OPERATION].indexOf(phase));
  const all = runs(view.pieces);
  const host = earlier.map((p) => all.findLast((run) => run.phase === p)).findLast(Boolean);
  const free = within(stretches(view.pieces), host ?? all[0]).findLast((each) => !each.person);
  if (!free || (!host && free.start)) return [];
  const held = host && heldUntil(view, free, host);
  const focus = host && (view.guided || phase === NO_OPERATION) ? free.end : free.start;
  const step = stepOver(view, gapAround(view, free.start), focus);
  const later = view.phases.length - earlier.length;
  return [
    {
      ...step,
      kind: "missed",
      before: host?.phase ?? NO_OPERATION,
      after: phase,
      spread: view.guided || focus === free.end ? step.spread : (free.end - free.start) / later,
      scope: { start: step.scope.start, end: held?.end ?? step.scope.end },
      marked: held ? [held] : [],
    },
  ];
}

/** The time between a person's marks that reaches `time`. @param {View} view @param {number} time */
function gapAround({ pieces }, time) {
  const marks = pieces.filter((each) => each.person);
  return {
    start: marks.findLast((each) => each.end <= time)?.end ?? 0,
    end: marks.find((each) => each.start >= time)?.start ?? pieces.at(-1)?.end ?? 0,
  };
}

/** @param {View} view @param {Range} scope @param {number} focus @returns {Step} */
function stepOver({ pieces, phases, sample }, { start, end }, focus) {
  const duration = pieces.at(-1)?.end ?? 0;
  const spread = Math.max(sample, (SPREAD * duration) / phases.length);
  const bounds = { start, end: Math.max(start, Math.min(end, rounded(duration - sample))) };
  const blank = { kind: /** @type {const} */ ("change"), before: "", after: "" };
  return {
    ...blank,
    bounds,
    bracket: bounds,
    focus,
    spread,
    scope: { start, end },
    marked: [],
    rejected: [],
  };
}

/**
 * The times of the step's pictures. Each is as likely as the others to be the first of the new
 * phase, by a Cauchy distribution: a guess is mostly near, and now and then far off.
 * @param {View} view @param {Step} step
 */
export function strip({ sample }, { bracket, bounds, focus, spread }) {
  // Pictures to spare go to either side, where they show what comes before and after.
  const spare = Math.max(0, PICTURES - 1 - Math.round((bracket.end - bracket.start) / sample));
  const start = Math.max(bounds.start, rounded(bracket.start - Math.ceil(spare / 2) * sample));
  const end = Math.min(bounds.end, rounded(bracket.end + Math.floor(spare / 2) * sample));
  const first = Math.floor((start + 0.002) / sample) + 1;
  const count = Math.max(0, Math.ceil((end - 0.002) / sample) - first);
  const inner = Array.from(
    { length: count },
    (_, k) => Math.floor(1000 * (first + k) * sample + 1e-6) / 1000,
  );
  const times = [...new Set([start, ...inner, end])];
  if (times.length <= PICTURES) return times;
  const [low, high] = [start, end].map((time) => Math.atan((time - focus) / spread));
  const narrowed = end < bounds.end; // Then its last picture is known to show the new phase.
  const wanted = Array.from({ length: PICTURES }, (_, k) => {
    const angle = low + ((high - low) * (k + 1)) / (PICTURES + (narrowed ? 0 : 1));
    return Math.round((focus + spread * Math.tan(angle) - start) / sample);
  });
  // Pictures that fall on one sample give way outwards.
  const middle = Math.max(
    0,
    wanted.findLastIndex((index) => times[index] <= focus),
  );
  for (let k = middle + 1; k < PICTURES; k++) wanted[k] = Math.max(wanted[k], wanted[k - 1] + 1);
  for (let k = middle - 1; k >= 0; k--) wanted[k] = Math.min(wanted[k], wanted[k + 1] - 1);
  if (!focus) wanted[0] = 0; // A phase may open the video.
  return wanted.map((index, k) => times[Math.max(k, Math.min(index, times.length - PICTURES + k))]);
}

/**
 * "Picture `index` is the first of the new phase." That is the answer, unless there is time between
 * it and the one before. Then the step goes on with that time.
 * @param {View} view @param {Step} step @param {number[]} times @param {number} index
 * @returns {Step | Gesture}
 */
export function tap(view, step, times, index) {
  const end = times[index];
  const start = index ? rounded(times[index - 1] + view.sample) : step.bracket.start;
  return end - start < view.sample / 2
    ? answer(view, step, end)
    : { ...step, bracket: { start, end } };
}

/** "It is before the first of these pictures", or after the last. @param {View} view @param {Step} step @param {number[]} times @param {-1 | 1} way @returns {Step | null} */
export function elsewhere({ sample }, step, times, way) {
  const { start, end } = step.bounds;
  const focus = way < 0 ? times[0] : times[times.length - 1];
  if (focus === (way < 0 ? start : end)) return null;
  const bracket =
    way < 0 ? { start, end: focus } : { start: Math.min(rounded(focus + sample), end), end };
  // After narrowing, it was probably only just missed.
  const spread = Math.max(sample, times[times.length - 1] - times[0]) / 2;
  return { ...step, bracket, focus, spread };
}

/** With no model, an answer also labels the phase that runs on, if it names that one. @param {View} view @param {Step} step */
export function closes({ guided, pieces }, { before, scope }) {
  return !guided && scope.start > 0 && at(pieces, scope.start).phase === before;
}

/** "The change is at `time`." @param {View} view @param {Step} step @param {number} time @returns {Gesture} */
export function answer(view, step, time) {
  const { before, after, scope, marked, rejected } = step;
  const closed = closes(view, step) ? [{ start: scope.start, end: time }] : [];
  const swept = [...marked, ...rejected, ...closed];
  return boundary(view, { before, after, scope, swept }, time);
}

/**
 * "The new phase does not happen here." The phase before then lasts until the one after it, and
 * the step goes on with that change, if there is one. If not, it takes the guess's place,
 * once there have been pictures of all of that.
 * @param {View} view @param {Step} step @param {number[]} times
 * @returns {Step | Gesture | null} Null if a person says that it does
 */
export function doesNotHappen(view, step, times) {
  if (step.kind === "missed") return { strokes: [] };
  const all = runs(view.pieces);
  const run = all.find((each) => each.start === step.guessed);
  if (!run || within(view.pieces, run).some((each) => each.person)) return null;
  const rejected = [{ start: step.rejected[0]?.start ?? run.start, end: run.end }];
  const next = all[all.indexOf(run) + 1];
  if (!next || next.phase === step.before) {
    const [first, last] = [times[0], times[times.length - 1]];
    const seen = first <= rejected[0].start && run.end - last <= (last - first) / 2;
    return seen ? allOf(rejected[0], step.before) : look(view, rejected[0], step.before);
  }
  const focus = (rejected[0].start + run.end) / 2;
  const spread = Math.max(step.spread, run.end - focus);
  return {
    ...step,
    after: next.phase,
    guessed: next.start,
    bracket: step.bounds,
    focus,
    spread,
    rejected,
  };
}

// What each gesture means, as functions of timelines alone. Every list is in order of time.
// A gesture gives strokes: the spans that a person has vouched for by making it.

import { NO_OPERATION } from "./api.js";

/**
 * @import { Change, Guess, Mark, Span } from "./api.js"
 * @typedef {Span & {person: boolean, confidence?: number, who?: string, when?: string}} Piece
 * @typedef {{start: number, end: number}} Range
 * @typedef {object} View What is on the screen.
 * @property {Piece[]} pieces They cover the whole video.
 * @property {number} sample Seconds. A stroke of this length is sure to reach the model.
 * @property {boolean} guided
 * @property {string[]} phases
 */

/**
 * Each range between two edges, with what either layer has there.
 * @template {Range} A @template {Range} B
 * @param {A[]} first @param {B[]} second @returns {Generator<[Range, A | undefined, B | undefined]>}
 */
function* slices(first, second) {
  const edges = [...new Set([...first, ...second].flatMap((each) => [each.start, each.end]))];
  edges.sort((a, b) => a - b);
  let [i, j] = [0, 0];
  for (let k = 0; k + 1 < edges.length; k++) {
    const start = edges[k];
    while (first[i]?.end <= start) i++;
    while (second[j]?.end <= start) j++;
    const a = first[i]?.start <= start ? first[i] : undefined;
    yield [{ start, end: edges[k + 1] }, a, second[j]?.start <= start ? second[j] : undefined];
  }
}

/** @template {Range} T @param {T[]} top @param {T[]} bottom @returns {T[]} */
export function over(top, bottom) {
  return [...slices(top, bottom)].flatMap(([range, a, b]) => {
    const winner = a ?? b;
    return winner ? [{ ...winner, ...range }] : [];
  });
}

/** @template {Range} T @param {T[]} spans @param {Range} range @returns {T[]} */
export function within(spans, { start, end }) {
  return spans
    .filter((each) => each.start < end && start < each.end)
    .map((each) => ({ ...each, start: Math.max(each.start, start), end: Math.min(each.end, end) }));
}

/**
 * Neighbours that are alike become one.
 * @template {Span} T @param {T[]} spans @param {(a: T, b: T) => boolean} alike
 */
export function runs(spans, alike = () => true) {
  /** @type {T[]} */
  const joined = [];
  for (const span of spans) {
    const last = joined.at(-1);
    if (last?.end === span.start && last.phase === span.phase && alike(last, span)) {
      last.end = span.end;
    } else joined.push({ ...span });
  }
  return joined;
}

/** @param {Range[]} spans @param {number} time */
export function indexAt(spans, time) {
  return Math.max(
    0,
    spans.findLastIndex((each) => each.start <= time),
  );
}

/**
 * Marks over guesses. With no model, the last mark runs on, unconfirmed.
 * @param {Mark[]} marks @param {Guess[] | null} guesses @param {number} duration @returns {Piece[]}
 */
export function piecesOf(marks, guesses, duration) {
  /** @type {(spans: Span[], person: boolean) => Piece[]} */
  const by = (spans, person) => spans.map((each) => ({ ...each, person }));
  const whole = { start: 0, end: duration, phase: "", person: false };
  // The model may have measured the video a rounding error shorter.
  const guessed = (guesses ?? []).map((g) =>
    duration - g.end < 0.002 ? { ...g, end: duration } : g,
  );
  const pieces = within(over(by(marks, true), over(by(guessed, false), [whole])), whole);
  if (guesses) return pieces;
  return pieces.map((each, i) =>
    each.person ? each : { ...each, phase: pieces[i - 1]?.phase ?? "" },
  );
}

/** The changes that make `marks` agree with the strokes. @param {Span[]} strokes @param {Mark[]} marks @param {string} source @returns {Change[]} */
export function changesFor(strokes, marks, source) {
  return [...slices(runs(strokes), marks)].flatMap(([range, stroke, mark]) => {
    const was = mark?.phase ?? "";
    if (!stroke || stroke.phase === was) return [];
    return [{ ...range, phase: stroke.phase, source, was, wasSource: mark?.source ?? source }];
  });
}

/** @param {Mark[]} marks @param {Change[]} changes @param {string} who @returns {Mark[]} */
export function applied(marks, changes, who) {
  /** @type {Mark[]} */
  const made = changes.map(({ start, end, phase, source }) => ({ start, end, phase, source, who }));
  return over(made, marks).filter((each) => each.phase);
}

/** @param {Change[]} changes @returns {Change[]} */
export function inverse(changes) {
  return changes.map(({ start, end, phase, source, was, wasSource }) => {
    return { start, end, phase: was, source: wasSource, was: phase, wasSource: source };
  });
}

/**
 * The changes against today's marks, each with the unseen mark that it would replace, if any.
 * @param {Change[]} changes @param {Mark[]} marks @returns {(Change & {theirs?: Partial<Mark>})[]}
 */
export function rebased(changes, marks) {
  return [...slices(changes, marks)].flatMap(([range, change, mark]) => {
    const was = mark?.phase ?? "";
    if (!change || was === change.phase) return [];
    return [{ ...change, ...range, was, theirs: was === change.was ? undefined : (mark ?? {}) }];
  });
}

/** A span that keeps off what a person has labelled. @param {View} view @param {number} start @param {number} end @param {string} phase */
function pin({ pieces }, start, end, phase) {
  return within(pieces, { start: rounded(start), end: rounded(end) })
    .filter((each) => !each.person && phase)
    .map((each) => ({ start: each.start, end: each.end, phase }));
}

/** To the millisecond, as labels are written. @param {number} time */
export function rounded(time) {
  return Math.round(1000 * time) / 1000;
}

/** The stretch of one phase around `time` that is all a person's, or all not. @param {View} view @param {number} time */
function stretchAt({ pieces }, time) {
  const stretches = runs(pieces, (a, b) => a.person === b.person);
  return stretches[indexAt(stretches, time)];
}

/** "This moment is `phase`." @param {View} view @param {number} time @param {string} phase @returns {Span[]} */
export function moment(view, time, phase) {
  const here = stretchAt(view, time);
  if (here.person && here.phase === phase) return [];
  if (here.person && here.end - here.start < 1.5 * view.sample) return [{ ...here, phase }];
  if (here.person || !view.guided) return startsHere(view, time, phase);
  // Rounding a sample's time up to the millisecond would leave the sample out.
  const edge = (/** @type {number} */ k) => Math.floor(1000 * k * view.sample + 1e-6) / 1000;
  const index = Math.floor((time + 0.001) / view.sample - 1e-6);
  return pin(view, edge(index), edge(index + 1), phase);
}

/** "`phase` starts here." @param {View} view @param {number} time @param {string} phase @returns {Span[]} */
export function startsHere(view, time, phase) {
  const [here, all] = [stretchAt(view, time), runs(view.pieces)];
  const index = indexAt(all, time);
  const first = pin(view, time, time + view.sample, phase);
  if (!view.guided && !here.person) {
    // The start closes the phase before it, and holds until a start that is marked already.
    const last = here.end === all.at(-1)?.end;
    const until = last ? first : pin(view, time, here.end, phase);
    return [...pin(view, here.start, time, here.phase), ...until];
  }
  if (here.phase === phase) {
    if (index) return moveBoundary(view, index, time);
    const before = phase === view.phases[0] && view.guided ? NO_OPERATION : "";
    return [...(time ? [{ start: 0, end: time, phase: before }] : []), ...first];
  }
  const earlier = all.findLast((each) => each.start < time && each.end >= time);
  const from = Math.max(earlier?.start ?? 0, time - view.sample);
  const before = earlier && earlier.phase !== phase ? pin(view, from, time, earlier.phase) : [];
  return over(here.person ? [{ start: time, end: here.end, phase }] : [], [...before, ...first]);
}

/**
 * Move the start of run `index` to `time`. That vouches for the time that it sweeps over, and for
 * a sample on either side, so that the boundary stays there whatever a later model thinks.
 * @param {View} view @param {number} index @param {number} time @returns {Span[]}
 */
export function moveBoundary(view, index, time) {
  const [left, right] = runs(view.pieces).slice(index - 1, index + 1);
  const to = Math.max(left.start, Math.min(time, right.end));
  const pins = [
    ...pin(view, Math.max(left.start, to - view.sample), to, left.phase),
    ...pin(view, to, Math.min(right.end, to + view.sample), right.phase),
  ];
  const [start, end] = [Math.min(to, right.start), Math.max(to, right.start)];
  const swept = { start, end, phase: to < right.start ? right.phase : left.phase };
  return over(start < end ? [swept] : [], pins);
}

/** "What I see in this range is right." @param {View} view @param {Range} range @returns {Span[]} */
export function confirmation({ pieces }, range) {
  return within(pieces, range).filter((each) => !each.person && each.phase);
}

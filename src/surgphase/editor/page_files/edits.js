// What each gesture means, as functions of timelines alone. Every list is in order of time.
//
// One rule: a gesture changes only what it names. It is worked out as a value first, which the
// screen shows, and that same value is then saved.

import { NO_OPERATION } from "./api.js";

/**
 * @import { Change, Guess, Mark, Origin, Span } from "./api.js"
 * @typedef {Span & {person: boolean, confidence?: number, who?: string, when?: string}} Piece
 * @typedef {{start: number, end: number}} Range
 * @typedef {Span & Partial<Origin>} Stroke A person's word. With no phase, it takes a mark away.
 * @typedef {Range & {bars: string, instead: string}} Guard Where a boundary rules out a phase.
 * @typedef {{strokes: Stroke[], guards?: Guard[]}} Gesture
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
export function* slices(first, second) {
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
function over(top, bottom) {
  return [...slices(top, bottom)].flatMap(([range, a, b]) => {
    const winner = a ?? b;
    return winner ? [{ ...winner, ...range }] : [];
  });
}

/** @template {Range} T @param {T[]} spans @param {Range} range @returns {T[]} */
export function within(spans, { start, end }) {
  return spans
    .map((each) => ({ ...each, start: Math.max(each.start, start), end: Math.min(each.end, end) }))
    .filter((each) => each.start < each.end);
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

/** Runs of one phase that are all a person's, or all not. @param {Piece[]} pieces */
export function stretches(pieces) {
  return runs(pieces, (a, b) => a.person === b.person);
}

/** @template {Range} T @param {T[]} spans They leave no gap. @param {number} time */
export function at(spans, time) {
  return spans.findLast((each) => each.start <= time) ?? spans[0];
}

/** @param {Range[]} spans */
export function seconds(spans) {
  return spans.reduce((sum, each) => sum + each.end - each.start, 0);
}

/** To the millisecond, as labels are written. @param {number} time */
export function rounded(time) {
  return Math.round(1000 * time) / 1000;
}

/**
 * Marks over guesses. With no model, each mark runs on, and before the first phase there is no
 * operation. Neither is a label until it is confirmed.
 * @param {Mark[]} marks @param {Guess[] | null} guesses @param {number} duration
 * @param {string[]} phases @returns {Piece[]}
 */
export function piecesOf(marks, guesses, duration, phases) {
  /** @type {(spans: Span[], person: boolean) => Piece[]} */
  const by = (spans, person) => spans.map((each) => ({ ...each, person }));
  const whole = { start: 0, end: duration, phase: "", person: false };
  // The model may have measured the video a rounding error shorter.
  const guessed = (guesses ?? []).map((g) =>
    duration - g.end < 0.002 ? { ...g, end: duration } : g,
  );
  const pieces = within(over(by(marks, true), over(by(guessed, false), [whole])), whole);
  if (guesses) return pieces;
  const opening = [phases[0], NO_OPERATION].includes(marks[0]?.phase) ? NO_OPERATION : "";
  return pieces.map((each, i) =>
    each.person ? each : { ...each, phase: pieces[i - 1]?.phase ?? opening },
  );
}

// Gestures

/** "All of this range is `phase`", or has no mark. @param {Range} range @param {string} phase @returns {Gesture} */
export function allOf({ start, end }, phase) {
  return { strokes: [{ start, end, phase }] };
}

/** "This moment is `phase`." It names one sample. @param {View} view @param {number} time @param {string} phase @returns {Gesture} */
export function moment({ pieces, sample }, time, phase) {
  // Rounding a sample's time up to the millisecond would leave the sample out.
  const edge = (/** @type {number} */ k) => Math.floor(1000 * k * sample + 1e-6) / 1000;
  const index = Math.floor((time + 0.001) / sample - 1e-6);
  const range = { start: edge(index), end: edge(index + 1) };
  return { strokes: within(pieces, range).map(({ start, end }) => ({ start, end, phase })) };
}

/**
 * "`before` changes to `after` at `time`." It names a sample on either side, unless a person has
 * marked that, and all of `swept`. `scope` is where the two phases can meet only once.
 * @param {View} view
 * @param {{before: string, after: string, scope: Range, swept?: Range[]}} change @param {number} time
 * @returns {Gesture}
 */
export function boundary({ pieces, sample }, { before, after, scope, swept = [] }, time) {
  const sides = [
    { start: scope.start, end: time, phase: before, bars: after },
    { start: time, end: scope.end, phase: after, bars: before },
  ].filter((each) => each.start < each.end);
  const near = { start: rounded(time - sample), end: rounded(time + sample) };
  const pins = within(pieces, near).filter((each) => !each.person);
  const named = swept.reduce((all, each) => over([each], all), /** @type {Range[]} */ (pins));
  return {
    strokes: sides.flatMap(({ phase, ...side }) =>
      within(named, side).map(({ start, end }) => ({ start, end, phase })),
    ),
    guards: sides.map(({ phase, ...side }) => ({ ...side, instead: phase })),
  };
}

/**
 * "`phase` starts here, and not where it started so far." Of guesses it names only a sample on
 * either side. With no model it also closes the phase that runs on.
 * @param {View} view @param {number} time @param {string} phase @returns {Gesture}
 */
export function startsHere(view, time, phase) {
  const [all, parts] = [runs(view.pieces), stretches(view.pieces)];
  const [run, here] = [at(all, time), at(parts, time)];
  const [moved, next] = [run.phase === phase, all[all.indexOf(run) + 1]];
  const left = all.findLast((each) => each.start < time && each.phase !== phase);
  const from = left?.end === run.start || left === run ? left : undefined;
  const passed = { start: moved ? run.start : time, end: time };
  const earlier = parts.findLast((each) => each.start < passed.start);
  const vouched = Boolean(earlier?.person || (!view.guided && earlier?.start));
  const opens = view.guided && moved && !run.start && phase === view.phases[0];
  const before = opens ? NO_OPERATION : from && (view.guided || vouched) ? from.phase : "";

  const closed = earlier && !earlier.person && !view.guided ? [earlier] : [];
  const filled = opens || (before && !view.guided) ? [passed, ...closed] : [];
  const held = moved ? undefined : heldUntil(view, here, run);
  const gap = { start: time, end: held?.end ?? (moved ? run.end : here.end) };
  const end = gap.end === run.end && next?.phase === phase ? next.end : gap.end;
  const swept = [...within(filled, { start: 0, end: time }), ...within(held ? [held] : [], gap)];
  const scope = { start: from?.start ?? passed.start, end };
  const { strokes, guards } = boundary(view, { before, after: phase, scope, swept }, time);
  // Marks that the start has moved past take the phase before only if a person gave that.
  const displaced = within(parts, passed)
    .filter((each) => each.person)
    .map(({ start, end }) => ({ start, end, phase: vouched ? before : "" }));
  const close = within(displaced, { start: rounded(time - view.sample), end: time });
  const pinned = close.map((each) => ({ ...each, phase: before }));
  return { strokes: over(strokes, over(pinned, displaced)), guards };
}

/**
 * The marks that a new start within `here` takes over: a person's stretch, or else the one sample
 * that only says where the next phase starts.
 * @param {View} view @param {Piece} here @param {Range} run
 */
export function heldUntil({ pieces, sample }, here, run) {
  if (here.person) return here;
  const [mark, next] = stretches(pieces).filter((each) => each.start >= here.end);
  const closes = mark?.end === run.end && next?.person && mark.end - mark.start < 1.5 * sample;
  return closes ? mark : undefined;
}

/**
 * Drag the start of run `index` to `time`. It names all that it is dragged over.
 * @param {View} view @param {number} index @param {number} time
 */
export function moveBoundary(view, index, time) {
  const [left, right] = runs(view.pieces).slice(index - 1, index + 1);
  const to = Math.max(left.start, Math.min(time, right.end));
  const swept = [{ start: Math.min(to, right.start), end: Math.max(to, right.start) }];
  const scope = { start: left.start, end: right.end };
  return boundary(view, { before: left.phase, after: right.phase, scope, swept }, to);
}

/**
 * "What I see in this range is right." A boundary at its edge is part of that, so it takes in the
 * sample beyond, and stays where it is.
 * @param {View} view @param {Range} range @returns {Gesture}
 */
export function confirmation({ pieces, sample, guided }, { start, end }) {
  const edges = new Set(guided ? runs(pieces).map((each) => each.start) : []);
  const range = {
    start: edges.has(start) ? rounded(start - sample) : start,
    end: edges.has(end) ? rounded(end + sample) : end,
  };
  const open = within(pieces, range).filter((each) => !each.person && each.phase);
  return { strokes: open.map(({ start, end, phase }) => ({ start, end, phase })) };
}

/** "It should be as it was then", signatures and all. @param {Mark[]} marks @param {number} duration @returns {Gesture} */
export function restoration(marks, duration) {
  /** @type {Stroke[]} */
  const strokes = marks.map((each) => ({ ...each, ...originOf(each) }));
  return { strokes: over(strokes, [{ start: 0, end: duration, phase: "" }]) };
}

// Changes: what is sent to the server

/** @param {Mark} mark @returns {Origin} */
function originOf({ source, who = "", when }) {
  return { source, signed: when === undefined ? undefined : [who, when] }; // Or it is not saved yet.
}

/** @param {Change} change */
export function alters({ phase, was }) {
  return phase !== was;
}

/**
 * The changes that make `marks` agree with a gesture. Those for its guards alter nothing, and only
 * say what their author saw. Taking a mark away bares the `original` of the user's own files.
 * @param {Gesture} gesture @param {Mark[]} marks @param {Mark[]} original @param {string} source
 * @returns {Change[]}
 */
export function changesFor({ strokes, guards = [] }, marks, original, source) {
  /** @type {(Range & Partial<Stroke & Guard>)[]} */
  const bared = strokes.flatMap((each) => (each.phase ? [] : within(original, each)));
  const named = [...slices(over(bared, strokes), guards)].flatMap(([range, stroke, guard]) =>
    stroke || guard ? [{ ...guard, ...stroke, ...range }] : [],
  );
  const changes = [...slices(named, marks)].flatMap(([range, said, mark]) => {
    const was = mark?.phase ?? "";
    if (!said) return [];
    const { phase = was, signed, bars, instead } = said;
    const earlier = mark ? originOf(mark) : undefined;
    const change = { ...range, phase, source: said.source ?? source, signed, was, earlier };
    return alters(change) || bars ? [{ ...change, bars, instead }] : [];
  });
  return changes.some(alters) ? changes : [];
}

/** @param {Mark[]} marks @param {Change[]} changes @param {string} author @returns {Mark[]} */
export function applied(marks, changes, author) {
  /** @type {Mark[]} */
  const made = changes.filter(alters).map(({ start, end, phase, source, signed }) => {
    const [who, when] = signed ?? [author];
    return { start, end, phase, source, who, when };
  });
  return over(made, marks).filter((each) => each.phase);
}

/** It brings back the earlier marks with their signatures. @param {Change[]} changes @returns {Change[]} */
export function inverse(changes) {
  return changes.map(({ phase, source, signed, was, earlier, ...rest }) => {
    return { ...rest, phase: was, source, ...earlier, was: phase, earlier: { source, signed } };
  });
}

/**
 * The changes against today's marks. Those that would replace a mark that their author has not
 * seen come with it, as `theirs`.
 * @param {Change[]} changes @param {Mark[]} marks @returns {(Change & {theirs?: Partial<Mark>})[]}
 */
export function rebased(changes, marks) {
  const pairs = [...slices(changes, marks)];
  // Someone has moved the same boundary part of the way.
  const rival = pairs.find(([, c, mark]) => c?.bars && alters(c) && c.phase === mark?.phase)?.[2];
  return pairs.flatMap(([range, change, mark]) => {
    if (!change) return [];
    const was = mark?.phase ?? "";
    const unseen = was !== change.was;
    const kept = unseen && was === change.bars ? (change.instead ?? "") : was;
    const phase = alters(change) ? change.phase : kept;
    const earlier = mark && originOf(mark);
    const theirs = phase === was ? undefined : unseen ? (mark ?? {}) : rival;
    return [{ ...change, ...range, phase, was, earlier, theirs }];
  });
}

/**
 * What is left of rebased changes once their author has chosen. Where the other's word stands, the
 * rest of the edit still does, unless it sets a boundary, which has no parts.
 * @param {ReturnType<typeof rebased>} changes @param {boolean} mine
 */
export function settled(changes, mine) {
  if (mine || !changes.some((each) => each.theirs)) return changes;
  return changes.some((each) => each.bars) ? [] : changes.filter((each) => !each.theirs);
}

/** Later changes, as if the `refused` ones had never been on the screen. @param {Change[]} changes @param {Change[]} refused */
export function without(changes, refused) {
  return [...slices(changes, refused.filter(alters))].flatMap(([range, change, gone]) => {
    if (!change || !gone) return change ? [{ ...change, ...range }] : [];
    const phase = alters(change) ? change.phase : gone.was;
    return [{ ...change, ...range, phase, was: gone.was, earlier: gone.earlier }];
  });
}

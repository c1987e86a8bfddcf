// Two people make random gestures on a minute of video, each on a screen that may be out of date.
// test_gestures.py runs this in Node, and answers each line that it prints as the server would.

import { deepStrictEqual, ok } from "node:assert";
import { createInterface } from "node:readline";
import * as edits from "../../src/surgphase/editor/page_files/edits.js";
import * as walk from "../../src/surgphase/editor/page_files/steps.js";

const [PHASES, IDLE, DURATION, SAMPLE] = [["A", "B", "C"], "no operation", 60, 2];
const TIMES = Array.from({ length: 8 * DURATION }, (_, k) => (k + 0.5) / 8);

const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
async function server(request) {
  console.log(JSON.stringify(request));
  return JSON.parse((await lines.next()).value);
}

let seed = 1;
function draw(choices) {
  seed = (seed * 16807) % 2147483647;
  return seed % choices;
}
const pick = (choices) => choices[draw(choices.length)];
const find = (spans, time) => spans.find((each) => each.start <= time && time < each.end);
const phaseAt = (spans, time) => find(spans, time)?.phase ?? "";
const rowAt = (marks, time) =>
  ["phase", "source", "who", "when"].map((k) => find(marks, time)?.[k]);
const between = (time, a, b) => Math.min(a, b) < time && time < Math.max(a, b);
const spansOf = (edges, phases) =>
  phases.map((phase, i) => ({ start: edges[i], end: edges[i + 1], phase }));

function viewOf(marks, guesses) {
  const pieces = edits.piecesOf(marks, guesses, DURATION, PHASES);
  return { pieces, sample: SAMPLE, guided: Boolean(guesses), phases: PHASES };
}

/**
 * Each makes a gesture. `names(t, was, now)` says whether it may change the mark at t, and `holds`
 * what must be true afterwards. They are stated point by point, apart from the editor's ranges.
 */
const GESTURES = {
  moment(view, time, phase) {
    const names = (t, _, now) =>
      now === phase && Math.floor(t / SAMPLE) === Math.floor(time / SAMPLE);
    return [edits.moment(view, time, phase), names, [[time, phase]]];
  },
  selection(_, time, phase) {
    const names = (t, _, now) => now === phase && between(t, time, time + 3);
    return [edits.allOf({ start: time, end: time + 3 }, phase), names, [[time, phase]]];
  },
  erase(view, time) {
    const range = edits.at(edits.stretches(view.pieces), time);
    const names = (t, was) => was === phaseAt(view.pieces, time) && unbroken(view, t, time);
    return [edits.allOf(range, ""), names, []];
  },
  confirm(view, time) {
    const run = edits.at(edits.runs(view.pieces), time);
    const names = (t, was, now) =>
      !was && now === phaseAt(view.pieces, t) && between(t, run.start - SAMPLE, run.end + SAMPLE);
    // Both its boundaries are then fixed, whatever the model makes of the rest.
    const sides = view.guided ? [run.start - 0.1, run.start, run.end - 0.1, run.end] : [time];
    return [edits.confirmation(view, run), names, sides.map((t) => [t, phaseAt(view.pieces, t)])];
  },
  start(view, time, phase) {
    const here = phaseAt(view.pieces, time);
    const names = (t, was, now) => {
      if (t > time)
        return now === phase && (was ? was === here && unbroken(view, t, time) : t < time + SAMPLE);
      if (now === phase) return false;
      if (was) return was === phase && unbroken(view, t, time);
      if (t > time - SAMPLE) return true;
      if (view.guided) return now === IDLE && phase === PHASES[0] && unbroken(view, t, 0.01);
      return [now, phase].includes(phaseAt(view.pieces, t));
    };
    return [edits.startsHere(view, time, phase), names, [[time, phase]]];
  },
  drag(view, time) {
    const all = edits.runs(view.pieces);
    const index = 1 + draw(Math.max(1, all.length - 1));
    const [left, right] = all.slice(index - 1);
    if (!right) return GESTURES.confirm(view, time);
    const to = Math.max(left.start, Math.min(time, right.end));
    const names = (t, was, now) =>
      (!now || !left.phase || now === (t < to ? left : right).phase) &&
      (between(t, to, right.start) || (!was && Math.abs(t - to) < SAMPLE));
    return [edits.moveBoundary(view, index, time), names, []];
  },
  answer(view, time, phase) {
    let [step] = walk.steps(view, [], []);
    if (!step || step.kind === "doubt") return GESTURES.moment(view, time, phase);
    const { before, after, scope } = step;
    for (let taps = 0; taps < 4; taps++) {
      const times = walk.strip(view, step);
      ok(
        times.length <= walk.PICTURES && times.every((t, i) => !i || t > times[i - 1]),
        `${times}`,
      );
      const index = draw(times.length);
      [step, time] = [walk.tap(view, step, times, index), times[index]];
      if (step.strokes) break;
    }
    const names = (t, was, now) =>
      now === (t < time ? before : after) &&
      (was
        ? was === before && t > scope.end - 1.5 * SAMPLE
        : Math.abs(t - time) < SAMPLE || (!view.guided && t < time));
    return [step, names, time < scope.end ? [[time, after]] : []];
  },
};

/** Whether the screen has one phase all the way between two times. */
function unbroken({ pieces }, a, b) {
  return TIMES.every((t) => !between(t, a, b) || phaseAt(pieces, t) === phaseAt(pieces, a));
}

/** As the outbox sends it. Returns the marks, and what the dialog showed if there was one. */
async function send(who, changes, mine) {
  let reply = await server({ who, changes });
  if (!reply.conflict) return { marks: reply.marks, asked: [] };
  const rebased = edits.rebased(changes, reply.marks);
  const asked = rebased.filter((each) => each.theirs);
  reply = await server({ who, changes: edits.settled(rebased, mine) });
  ok(!reply.conflict);
  return { marks: reply.marks, asked };
}

async function randomGestures(trial) {
  const own = trial % 3 ? [] : spansOf([4, 15, 33], ["A", "B"]);
  let { marks, original } = await server({ own });
  const people = ["Ann", "Bob"].map((who) => ({ who, marks }));
  for (let turn = 0; turn < 12; turn++) {
    const person = pick(people);
    if (draw(3)) person.marks = marks;
    const edges = [0, 2 + 2 * draw(14), 30 + 2 * draw(14), DURATION];
    const view = viewOf(
      person.marks,
      trial % 2
        ? spansOf(
            edges,
            [0, 1, 2].map((i) => PHASES[draw(4) ? i : draw(3)]),
          )
        : null,
    );
    const [kind, time, phase] = [
      pick(Object.keys(GESTURES)),
      draw(4 * 56) / 4,
      pick([...PHASES, IDLE]),
    ];
    const [gesture, names, holds] = GESTURES[kind](view, time, phase);
    const changes = edits.changesFor(gesture, person.marks, original, pick(["manual", "reviewed"]));
    const shown = changes.filter(edits.alters);
    const about = JSON.stringify({ trial, turn, kind, time, phase, view, shown });
    const [current, mine] = [person.marks === marks, Boolean(draw(2))];
    const after = await send(person.who, changes, mine);

    for (const t of TIMES) {
      const [change, was, now] = [find(shown, t), phaseAt(marks, t), phaseAt(after.marks, t)];
      const bared = change?.phase === phaseAt(original, t) && kind !== "moment";
      const named =
        !change || names(t, change.was, change.phase) || (bared && names(t, change.was, ""));
      ok(named, `It changes ${t}, which it does not name: ${about}`);
      if (current && change) ok(now === change.phase, `${t} is not saved as shown: ${about}`);
      if (was === now) deepStrictEqual(rowAt(after.marks, t), rowAt(marks, t), `${t}: ${about}`);
      else {
        const agreed = find(after.asked, t) ? mine : change?.was === was;
        ok(agreed, `It replaces ${t} unseen: ${about}`);
        ok(
          now === phaseAt(original, t) || find(after.marks, t).who === person.who,
          `${t}: ${about}`,
        );
      }
    }
    for (const [t, phase] of current ? holds : []) {
      ok(phaseAt(after.marks, t) === phase, `${t} is not ${phase}: ${about}`);
    }
    if (current && !draw(3)) {
      const undone = await send(person.who, edits.inverse(changes), false);
      const rows = (each) => TIMES.map((t) => rowAt(each, t));
      deepStrictEqual(rows(undone.marks), rows(marks), `Undo leaves a trace: ${about}`);
      after.marks = undone.marks;
    }
    marks = person.marks = after.marks;
  }
}

/** Both see A change to B at 30, and move that. There is one change afterwards, and a dialog. */
async function oneBoundary(solid, move, anns, bobs, mine) {
  const both = spansOf([0, 30, DURATION], ["A", "B"]);
  const { marks, original } = await server({ own: solid ? both : [] });
  const changes = (time) =>
    edits.changesFor(move(viewOf(marks, both), time), marks, original, "reviewed");
  await send("Ann", changes(anns), true);
  const after = await send("Bob", changes(bobs), mine);
  const about = JSON.stringify({ solid, move: String(move), anns, bobs, mine, after });
  const time = mine ? bobs : anns;
  ok(after.asked.length, `No dialog: ${about}`);
  ok(
    after.marks.every((m) => (m.phase === "A" ? m.end <= time : m.start >= time)),
    about,
  );
}

/** The model must hear of a moment, also where its samples fall between milliseconds. */
function moments() {
  for (const fps of [0.3, 1, 3, 5, 7.5, 30]) {
    const view = { ...viewOf([], []), sample: 1 / fps };
    for (let ms = 0; ms < 7000; ms++) {
      const { strokes } = edits.moment(view, ms / 1000, "C");
      const sample = Math.ceil(strokes[0].start * fps - 1e-9) / fps;
      ok(find(strokes, ms / 1000) && find(strokes, sample), `${ms} ms at ${fps}`);
    }
  }
}

/** With no model, a start that is given again leaves nothing of its phase before it. */
function secondThoughts() {
  for (const starts of [
    "B10 B20",
    "A0 B10 B20",
    "A0 B30 B20",
    "A0 B10 C40 B20",
    "A0 C20 B10 C30 B20",
  ]) {
    let marks = [];
    for (const [phase, ...digits] of starts.split(" ")) {
      const gesture = edits.startsHere(viewOf(marks, null), Number(digits.join("")), phase);
      marks = edits.applied(marks, edits.changesFor(gesture, marks, [], "manual"), "");
    }
    ok(marks.find((each) => each.phase === "B").start === 20, JSON.stringify([starts, marks]));
  }
}

/** However much the model doubts. */
function theWalkEnds() {
  const [passed, guesses] = [[], spansOf([0, 20, 40, DURATION], PHASES)];
  const doubts = Array.from({ length: 30 }, (_, k) => ({ start: 2 * k, end: 2 * k + 2 }));
  let marks = [];
  for (let asked = 0; ; asked++) {
    const view = viewOf(marks, guesses);
    const [step] = walk.steps(view, doubts, passed);
    if (!step) return deepStrictEqual(asked, 5);
    const looking = step.kind === "doubt";
    if (looking) passed.push(walk.nameOf(step));
    const gesture = looking
      ? edits.allOf(step.scope, step.before)
      : walk.answer(view, step, step.focus);
    marks = edits.applied(marks, edits.changesFor(gesture, marks, [], "reviewed"), "");
  }
}

/** With no model, B is skipped, and then C is said to follow B. The time of A does not become B. */
function aSkippedPhase() {
  const view = viewOf([{ start: 0, end: 2, phase: "A" }], null);
  const [step] = walk.missed(view, "C");
  const { strokes } = walk.answer(view, { ...step, before: "B" }, 40);
  deepStrictEqual(strokes, spansOf([38, 40, 42], ["B", "C"]));
}

aSkippedPhase();
theWalkEnds();
moments();
secondThoughts();
for (let trial = 0; trial < Number(process.argv[2]); trial++) await randomGestures(trial);
const MOVES = [
  (view, time) => edits.moveBoundary(view, 1, time),
  (view, time) => edits.startsHere(view, time, "B"),
];
for (const [anns, bobs] of [
  [10, 20],
  [20, 10],
  [20, 40],
  [40, 20],
  [40, 50],
  [50, 40],
]) {
  for (let k = 0; k < 8; k++) await oneBoundary(k & 1, MOVES[(k >> 1) & 1], anns, bobs, k > 3);
}
process.exit();

// Random gestures on a minute of video, with and without guesses. test_browser.py runs this.

import * as edits from "./editor/page_files/edits.js";

const PHASES = ["A", "B", "C"];
const GUESSES = PHASES.map((phase, i) => ({ start: 20 * i, end: 20 * i + 20, phase }));
const GESTURES = {
  moment: edits.moment,
  startsHere: edits.startsHere,
  confirmation: edits.confirmation,
};

let seed = 1;
function draw(choices) {
  seed = (seed * 16807) % 2147483647;
  return seed % choices;
}

const at = (spans, time) => spans.find((s) => s.start <= time && time < s.end)?.phase ?? "";
const plain = (marks) => String(edits.runs(marks).map((m) => [m.start, m.end, m.phase]));

function attempt(marks, guided) {
  const pieces = edits.piecesOf(marks, guided ? GUESSES : null, 60);
  const view = { pieces, sample: 1, guided, phases: PHASES };
  const [time, phase] = [(10 + draw(570)) / 10, PHASES[draw(3)]];
  const gesture = Object.keys(GESTURES)[draw(3)];
  const where = gesture === "confirmation" ? { start: time, end: time + 5 } : time;
  const changes = edits.changesFor(GESTURES[gesture](view, where, phase), marks, "manual");
  const after = edits.applied(marks, changes, "");
  const before = at(pieces, time - 0.01);
  const rules = {
    holds: at(after, time) === (gesture === "confirmation" ? at(pieces, time) : phase),
    undoes: plain(edits.applied(after, edits.inverse(changes), "")) === plain(marks),
    ordered: changes.every(
      (c, i) => (changes[i - 1]?.end ?? 0) <= c.start && c.start < c.end && c.end <= 60,
    ),
    pinsBothSides:
      gesture !== "startsHere" || before === phase || at(after, time - 0.01) === before,
    staysSmall:
      gesture !== "moment" ||
      !guided ||
      at(marks, time) ||
      changes.every((c) => !c.was && c.end - c.start <= 1),
  };
  const broken = Object.keys(rules).filter((rule) => !rules[rule]);
  return {
    after,
    fault: broken.length && { broken, gesture, guided, time, phase, marks, changes },
  };
}

/** The model must hear of a moment, also where its samples fall between milliseconds. */
function unheard(fps, time) {
  const view = { pieces: edits.piecesOf([], GUESSES, 60), sample: 1 / fps, guided: true };
  const strokes = edits.moment(view, time, "C");
  return !at(strokes, time) || !at(strokes, Math.ceil(strokes[0].start * fps - 1e-9) / fps);
}

export function faults() {
  for (const fps of [0.3, 1, 3, 5, 7.5, 30]) {
    for (let ms = 0; ms < 7000; ms++) if (unheard(fps, ms / 1000)) return [{ fps, ms }];
  }
  for (let trial = 0; trial < 400; trial++) {
    let marks = [];
    for (let step = 0; step < 8; step++) {
      const { after, fault } = attempt(marks, trial % 2 === 1);
      if (fault) return [fault];
      marks = after;
    }
  }
  return [];
}

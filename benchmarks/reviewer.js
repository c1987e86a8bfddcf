// A reviewer who answers only what the walk shows, with the editor's own steps and gestures.
// walk.py runs it: each line that it prints is a question for the teacher, or the result.

import { createInterface } from "node:readline";
import { NO_OPERATION } from "../src/surgphase/editor/page_files/api.js";
import * as edits from "../src/surgphase/editor/page_files/edits.js";
import * as walk from "../src/surgphase/editor/page_files/steps.js";

const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const read = async () => JSON.parse((await lines.next()).value ?? "null");
const say = (value) => console.log(JSON.stringify(value));
const PATIENCE = 200; // Taps

async function review({ truth, duration, fps, phases, guided }) {
  const seen = (time) => edits.at(truth, time).phase;
  const order = (phase) => (phase === NO_OPERATION ? phases.length : phases.indexOf(phase));
  const passed = [];
  let [marks, taps] = [[], 1]; // One tap confirms the summary.

  /** A step's last answer. It knows the usual order, and sees only the pictures. */
  function answered(view, step) {
    for (;;) {
      const times = walk.strip(view, step);
      const shown = times.map(seen);
      const { before, after } = step;
      let next;
      taps++;
      if (step.kind === "doubt") {
        passed.push(walk.nameOf(step));
        const odd = shown.findIndex((phase) => phase !== before);
        if (odd < 0) return edits.allOf(step.scope, before);
        taps++;
        return edits.moment(view, times[odd], shown[odd]);
      }
      const backwards = before !== NO_OPERATION && order(after) < order(before);
      const first = shown.findIndex((p) => (backwards ? p === after : order(p) >= order(after)));
      if (backwards && first < 0) next = null;
      else if (first < 0) next = walk.elsewhere(view, step, times, 1);
      else next = walk.tap(view, step, times, first);
      const last = next?.strokes && shown[first];
      if (!next || (last && last !== after)) {
        passed.push(walk.nameOf({ kind: "missed", after }));
        next = walk.doesNotHappen(view, step, times);
        // What is left is to name the phase that is there.
        if (!next) taps++;
        next ??= edits.moment(view, times[0], shown[0]);
      } else if (last && times[first] > step.bounds.start) {
        const actual = seen(times[first] - view.sample); // It was on this strip, or a wider one.
        if (actual !== before) taps += 2; // To choose it from the list
        next = walk.answer(view, { ...step, before: actual }, times[first]);
      }
      if (next.strokes || taps > PATIENCE) return next;
      step = next;
    }
  }

  for (;;) {
    say({ marks });
    const { segments, doubts } = await read();
    const pieces = edits.piecesOf(marks, guided ? segments : null, duration, phases);
    const view = { pieces, sample: 1 / fps, guided, phases };
    const worth = doubts.filter((each) => guided && each.chance >= walk.WORTH_A_LOOK);
    const [step] = walk.steps(view, worth, passed);
    if (!step || taps > PATIENCE) return say({ taps, labels: pieces });
    const gesture = { strokes: [], ...answered(view, step) };
    marks = edits.applied(marks, edits.changesFor(gesture, marks, [], "reviewed"), "");
  }
}

for (let video = await read(); video; video = await read()) await review(video);

"""How right a video is after the editor's walk, and how many taps that takes.

    python benchmarks/walk.py [ANNOTATED ...]

The reviewer is the script `reviewer.js`, which needs Node. It takes the second surgeon's labels for
what the pictures show, so it never hesitates. With 0 annotated, the videos are shown no guess.
"""

import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
from protocol import CHOLEC, labels_of, row, splits, timelines, trained, videos
from timing import verdict

from surgphase.archive.operations import Operation
from surgphase.core.timeline import Segment, Timeline, pieces
from surgphase.editor.predictions import Guide, Predictions

SET = "surgeons"


def walked(reviewer, video, guide):
    """The taps, the share of time that is right before and after, and which durations are close."""
    truth = timelines(SET)[video].segments

    def exchange(message):
        print(json.dumps(message), file=reviewer.stdin, flush=True)
        return json.loads(reviewer.stdout.readline())

    def right(labels):
        both = pieces(truth, labels)
        same = sum(b - a for (a, b), (x, y) in both if x and y and x[0].phase == y[0].phase)
        return 100 * same / truth[-1].end

    def length(labels, phase):
        return sum(each.end - each.start for each in labels if each.phase == phase)

    def segments(spans):
        return [Segment(each["start"], each["end"], each["phase"]) for each in spans]

    predict = guide.predict if guide else lambda _: Predictions([], [])
    about = {"duration": truth[-1].end, "fps": CHOLEC.video.fps, "phases": CHOLEC.phases}
    said = exchange(about | {"truth": list(map(asdict, truth)), "guided": bool(guide)})
    while "marks" in said:
        said = exchange(asdict(predict(Timeline.of(segments(said["marks"])))))
    labels = segments(said["labels"])
    lengths = [(length(truth, s.phase), length(labels, s.phase)) for s in truth]
    close = [abs(found - true) <= max(true / 10, 8) for true, found in lengths]
    return said["taps"], right(predict(Timeline()).segments), right(labels), close


def guides(size):
    if not size:
        yield from ((video, None) for video in timelines(SET))
    for annotated, scored in splits(SET, size) if size else ():
        teacher, shares = trained(SET, labels_of(SET, annotated))
        for video in scored:
            operation = Operation(video, timelines(SET)[video].segments[-1].end, "train", None)
            observed = teacher.observe(videos(SET)[video])
            yield video, Guide(operation, CHOLEC, teacher, observed, shares[video])


def main():
    command, met = ["node", Path(__file__).with_name("reviewer.js")], True
    row("Annotated", "Right before", "After (worst)", "Durations close", "Median taps (most)")
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as reviewer:
        for size in map(int, sys.argv[1:] or [0, 1, 3]):
            taps, before, after, close = zip(
                *(walked(reviewer, *each) for each in guides(size)), strict=True
            )
            share, median = np.concatenate(close).mean(), np.median(taps)
            right = f"{np.mean(after):.1f} ({min(after):.1f})"
            row(size, f"{np.mean(before):.1f}", right, f"{share:.0%}", f"{median:g} ({max(taps)})")
            if size == 3:
                good = np.mean(after) >= 99 and share >= 0.9 and median <= 14
                met = verdict("With three annotated", good, "99% right, 90% close, 14 taps")
    sys.exit(not met)


if __name__ == "__main__":
    main()

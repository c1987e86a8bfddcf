"""The teacher's accuracy on the real operations of $SURGPHASE_REAL_DATA.

Run `python benchmarks/teacher.py [PART ...]`. docs/quality.md has the method.
"""

from dataclasses import asdict

import numpy as np
import pandas as pd
import protocol
import torch
from protocol import SETS, cell, labels_of, row, scores, splits, trained, truth, videos

from surgphase.models.semi_markov import Hyperparameters


def pairs(name, size, every=1, **options):
    """The scores of each (split, video)."""
    for annotated, scored in splits(name, size)[::every]:
        model = trained(name, labels_of(name, annotated), **options)
        yield from (model.scores(name, video) for video in scored)


def transfer(**options):
    teacher = trained("official", truth("official"), **options).teacher
    for video, true in truth("sparse").items():
        yield scores("sparse", true, teacher.label(videos("sparse")[video]).phases)


def halves(every=1, **options):
    """Three neighbouring videos are annotated, and the scored one is not in the pool."""
    names = list(truth("official"))
    for start in range(0, len(names), every):
        annotated, others = np.split(np.roll(names, -start), 2)
        for video in others:
            pool = [each for each in others if each != video]
            teacher = trained("official", labels_of("official", annotated), pool, **options).teacher
            true, x = truth("official")[video], videos("official")[video]
            parts = slice(len(x) // 2), slice(len(x) // 2, None)
            yield [scores("official", true[at], teacher.label(x[at]).phases) for at in parts]


def accuracy():
    """Accuracy / macro F1 (worst pair; pairs under 60%), by the videos annotated."""
    row("transfer", cell(transfer()))
    row("halves", *map(cell, zip(*halves(), strict=True)))
    for name, each in SETS.items():
        if each.sizes:
            row(name, *(cell(pairs(name, size)) for size in each.sizes))


def by_set(**options):
    """The scores on a few splits of each set."""
    return {
        "official": [*pairs("official", 1, **options), *pairs("official", 3, 4, **options)],
        "surgeons": [*pairs("surgeons", 1, **options), *pairs("surgeons", 3, 2, **options)],
        "knots": [*pairs("knots", 1, 3, **options), *pairs("knots", 4, 4, **options)],
        "transfer": [*transfer(**options)],
        "tools": [*pairs("tools", 3, **options)],
        "halves": [each for both in halves(3, **options) for each in both],
    }


def ingredients():
    """On a few splits of official, surgeons, knots, transfer, tools and halves."""
    row("everything", *map(cell, by_set().values()))
    row("no distrust", *map(cell, by_set(hyperparameters={"distrust": 0.0}).values()))
    row("no biLSTM-CRF", *map(cell, by_set(steps=0).values()))
    changes = {
        "whitening": {"shrinkage": 1e4},
        "clipping": {"clip": 1e6},
        "trends": {"trend": 0.0},
        "mean features": {"short": 1e-3},
        "saturation": {"saturation": 1e3},
        "durations": {"spread": 10.0},
        "pace": {"pace": 0.0},
        "pool": {"pseudo_label": 1e-3},
    }
    for title, change in changes.items():
        row(f"and no {title}", *map(cell, by_set(steps=0, hyperparameters=change).values()))


def held_out_sets(candidates=12, kept=4):
    """Each family's accuracy with the defaults, and with hyperparameters chosen on the others.

    Candidates vary the defaults at random by a factor of about 1.3, and the best few are averaged.
    """
    tuned = ["shrinkage", "signal", "clip", "trend", "short", "evidence", "saturation", "spread"]
    defaults = pd.Series(asdict(Hyperparameters()))[[*tuned, "pace", "pseudo_label", "cut"]]
    families = {"cholec": ["official", "surgeons", "transfer", "halves"], "knots": ["knots"]}
    families["tools"] = ["tools"]

    def measure(values):
        found = by_set(steps=0, hyperparameters=values.to_dict())
        return {name: np.mean(each, 0)[0] for name, each in found.items()}

    steps = np.random.default_rng(0).normal(0, 0.25, (candidates // 2, len(defaults)))
    steps = np.r_[steps, -steps]
    table = pd.DataFrame([measure(defaults * np.exp(step)) for step in steps])
    means = pd.DataFrame({family: table[sets].mean(axis=1) for family, sets in families.items()})
    shipped = measure(defaults)
    for family, sets in families.items():
        best = means.drop(columns=family).mean(axis=1).nlargest(kept).index
        values = defaults * np.exp(steps[best].mean(0))
        chosen = measure(values)
        for name in sets:
            figures = shipped[name], chosen[name], table[name].min(), table[name].median()
            row(name, *(f"{each:.1f}" for each in figures))
        print(values.round(2).to_dict())


def moments():
    """From the one moment in each phase that the surgeon picked."""
    picked = pd.read_csv(protocol.root() / "cholec6/surgeon-clicks.csv").query("surgeon == 2")
    params, marked = protocol.CHOLEC, {v: np.full_like(y, -1) for v, y in truth("surgeons").items()}
    for video, _, time, phase in picked.itertuples(index=False):
        marked[video][int(time * params.video.fps)] = params.phases.index(phase)

    def found(size):
        for annotated, scored in splits("surgeons", size):
            model = trained("surgeons", {video: marked[video] for video in annotated})
            yield from (model.scores("surgeons", video) for video in scored)

    row("surgeons", *(cell(found(size)) for size in (1, 2, 3)))


def clicks():
    """After 0, 3, 5 and 10 clicks on the middle of the longest wrong stretch: mean (worst)."""
    for size in (1, 3):
        found = []
        for annotated, scored in splits("surgeons", size):
            teacher, shares = trained("surgeons", labels_of("surgeons", annotated))
            for video in scored:
                true, observed = (
                    truth("surgeons")[video],
                    teacher.observe(videos("surgeons")[video]),
                )
                known = torch.full((len(true),), -1)
                found.append([])
                for _ in range(11):
                    said = teacher.decode(observed, known, shares[video]).phases
                    wrong = (said != true) & (true >= 0)
                    found[-1].append(100 - 100 * wrong[true >= 0].mean())
                    edges = np.flatnonzero(np.diff(wrong, prepend=False, append=False))
                    if len(edges := edges.reshape(-1, 2)):
                        middle = edges[np.diff(edges).argmax()].sum() // 2
                        known[middle] = int(true[middle])
        row(size, *(f"{c.mean():.1f} ({c.min():.0f})" for c in np.array(found).T[[0, 3, 5, 10]]))


def sharing():
    """A teacher from all of official, adopted for sparse."""
    donor = trained("official", truth("official")).teacher
    cases = {"no annotation": (0, donor), "one": (1, donor), "that one alone": (1, None)}
    for title, (size, base) in cases.items():
        row(title, cell(pairs("sparse", size, base=base)))


def true_labels():
    """After 1, 3, 10 and 50 true one-sample labels at random, in points of accuracy.

    The change of the mean (its worst run), of the worst video, and the outside views that change.
    """
    donor = trained("official", labels_of("official", list(truth("official"))[:3])).teacher
    knots = trained("knots", labels_of("knots", splits("knots", 4)[0][0]), []).teacher
    trials = splits("knots", 4)[0][1][:12]
    workspaces = {
        "new, official": [("official", a, None, None) for a, _ in splits("official", 1)[::2]]
        + [("official", a, None, None) for a, _ in splits("official", 3)[::7]],
        "new, surgeons": [("surgeons", a, None, None) for a, _ in splits("surgeons", 2)[::4]],
        "new, knots": [("knots", a, rest[:12], None) for a, rest in splits("knots", 2)[::4]],
        "adopted, sparse": [("sparse", (), None, donor)] * 3
        + [("sparse", (), ["video69", "video72", "video76"], donor)] * 3,
        "adopted, knots": [("knots", (), trials, knots)] * 2,
    }
    for title, runs in workspaces.items():
        found = [list(clicked(seed, *each)) for seed, each in enumerate(runs)]
        means, worst, views = np.array(found).T
        cells = zip(means.mean(1), means.min(1), worst.min(1), views.max(1), strict=True)
        row(title, *("{:+.1f} ({:+.1f}), {:+.1f}, {:.0f}".format(*each) for each in cells))


def clicked(seed, name, annotated, pool, base):
    random, labels = np.random.default_rng(seed), labels_of(name, annotated)
    pool = pool or [video for video in videos(name) if video not in labels]
    true = labels_of(name, [video for video in pool if video in truth(name)])
    moments = [(video, t) for video, y in true.items() for t in np.flatnonzero(y >= 0)]
    order = random.permutation(len(moments))

    def run(count):
        known = {video: np.full_like(y, -1) for video, y in true.items()}
        for video, t in (moments[i] for i in order[:count]):
            known[video][t] = true[video][t]
        marked = {video: y for video, y in known.items() if (y >= 0).any()}
        model = trained(name, labels | marked, [v for v in pool if v not in marked], base)
        found = {v: model.label(name, v, torch.from_numpy(known[v])) for v in true}
        right = [scores(name, true[video], each.phases)[0] for video, each in found.items()]
        return np.array(right), np.concatenate([each.outside for each in found.values()])

    before, views = run(0)
    for after, now in map(run, (1, 3, 10, 50)):
        yield (after - before).mean(), (after - before).min(), (now != views).sum()


if __name__ == "__main__":
    parts = accuracy, ingredients, held_out_sets, true_labels, moments, clicks, sharing
    protocol.run_parts(__doc__, *parts)

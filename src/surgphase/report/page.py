"""The page: one file, whose own policy forbids it to load any other."""

import base64
import hashlib
import json
from collections import Counter
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from surgphase.audit import inference
from surgphase.core.timeline import clock
from surgphase.pipeline.manifests import ALONE
from surgphase.report.cases import case_rows
from surgphase.report.charts import FEWEST, Axis, benefit, confusion, line_chart
from surgphase.report.durations import Means, outliers, spreads
from surgphase.report.findings import TITLES, Findings
from surgphase.report.ribbons import origin, ribbons
from surgphase.review.ranking import rank

FILES = Path(__file__).with_name("page_files")
STYLES = ("page.css", "phases.css", "ribbon.css", "videos.css", "charts.css", "print.css")
SCRIPTS = ("ribbon.js", "tracks.js", "videos.js")
# What can change a result. `dvc.yaml` lists the same for the report, with `phases`.
SETTINGS = (
    "seed",
    "video",
    "labels",
    "sample",
    "pretrain",
    "teacher",
    "self_train",
    "student",
    "arst",
)
COLOURS, HATCHES = 9, 4  # In phases.css


def page(findings: Findings) -> str:
    style, script = (
        "\n".join((FILES / name).read_text(encoding="utf-8") for name in names)
        for names in (STYLES, SCRIPTS)
    )
    policy = (
        f"default-src 'none'; style-src {_source(style)}; script-src {_source(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    template = _environment().get_template("page.html")
    return template.render(_context(findings), style=style, script=script, policy=policy)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(FILES),
        autoescape=True,
        undefined=StrictUndefined,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.filters |= {
        "clock": lambda seconds: clock(round(seconds)),
        "signed": lambda seconds: "+\N{MINUS SIGN}"[seconds < 0] + clock(round(abs(seconds))),
        "confusion": confusion,
        "count": _count,
        "date": lambda day: f"{day.day} {day:%B %Y}",
        "minutes": lambda seconds: seconds / 60,
        "setting": lambda value: json.dumps(value, ensure_ascii=False),
    }
    environment.globals["AUDITED"] = inference.FEWEST
    environment.globals |= {"line_chart": line_chart, "axis_over": Axis.over, "FEWEST": FEWEST}
    return environment


def _context(findings: Findings) -> dict[str, object]:
    params, videos, evaluated = findings.params, findings.videos, findings.evaluated
    scores, suggestions = evaluated.scores, rank(videos)
    titles = dict(TITLES)
    if "arst" in evaluated.delays:
        titles["arst"] = f"ARST ({evaluated.delays['arst']:g} s delay)"
    looks = [f"c{i % COLOURS} h{i // COLOURS % HATCHES}" for i in range(len(params.phases))]
    taught = {s.phase for each in findings.miniset if each.timeline for s in each.timeline.segments}
    shown = {titles[model]: scored for model, scored in scores.items()}
    if findings.cross_validated:
        shown["Teacher, cross-validated"] = findings.cross_validated
    settings = params.model_dump(mode="json")
    cases = case_rows(videos, findings.columns)
    by_phase, means = spreads(cases, params.phases), Means(cases, findings.design.operations())
    return vars(findings) | {
        "phases": params.phases,
        "looks": looks,
        "titles": titles,
        "scores": scores,
        "all_scores": shown,
        # Phase by phase: the exported models on the test videos, or else the estimate
        "detailed": {titles[m]: s for m, s in scores.items() if m != ALONE} or shown,
        "test_videos": sum(
            each.entry.operation.split == "test" and origin(each) != "teacher" for each in videos
        ),
        "origins": Counter(map(origin, videos)),
        "seconds": sum(each.entry.operation.duration for each in videos),
        "unfamiliar": [each for each in videos if each.unfamiliar],
        "untaught": [phase for phase in params.phases if phase not in taught and not findings.base],
        "suggestions": {each.name: each.reason for each in suggestions if each.action != "look"},
        "benefit": (
            benefit(scores["student"].accuracies, scores[ALONE].accuracies)
            if ALONE in scores
            else None
        ),
        "cases": cases,
        "left_out": [row for row in cases if row.exclusion() or row.cut_off],
        "spreads": by_phase,
        "outliers": outliers(cases, by_phase),
        "audit": findings.design.progress(),
        "means": {phase: means.overall(phase) for phase in params.phases},
        "agreements": {phase: each for phase in params.phases if (each := means.agreement(phase))},
        "comparisons": means.comparisons(params.phases),
        "sources": Counter(row.source for row in cases if not row.exclusion()),
        "settings": {section: settings[section] for section in SETTINGS},
        "data": {
            "phases": params.phases,
            "videos": ribbons(videos, cases, evaluated, suggestions, params.phases, titles),
        },
    }


def _source(text: str) -> str:
    """How a Content-Security-Policy admits this inline text, and no other."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'s' * (round(number) != 1)}"

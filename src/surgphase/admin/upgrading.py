"""What a workspace of version 0.1 or 0.2 has that this one lacks, or sets otherwise."""

from pathlib import Path

from ruamel.yaml import YAML

from surgphase.config.editing import with_new_keys, with_settings, without_key
from surgphase.config.params import RETIRED_KEYS
from surgphase.core import workspace

# Keys with their old defaults. One that still has that value gets the new default, unless the
# workspace follows the published recipe.
OLD_DEFAULTS = {
    "video.fps": 1.0,
    "teacher.steps": 20,
    "teacher.learning_rate": 0.001,
    "teacher.dropout": 0.4,
    "study.cnn_crf.steps": 20,
    "study.cnn_crf.learning_rate": 0.001,
    "study.cnn_bilstm.steps": 100,
    "study.cnn_bilstm.learning_rate": 0.01,
}
# Below work/. No stage would remove these.
RETIRED_FILES = ["sample/tuning.json", "frames/stride.json", "cache/videos/*/*s-frames.arrow"]
# What the published recipe did in version 0.1, before there were settings for it.
_PUBLISHED = {
    "pretrain": {"fine_tune": True, "reuse": 1, "patches": 1.0},
    "student": {"videos": None},
}
_ABSENT = object()


def upgraded_settings(text: str, defaults: str) -> tuple[str, list[str]]:
    """The text of `params.yaml` for this version, and a line on each value that it has lost."""
    settings = YAML(typ="safe").load(text)
    first = _value(settings, "start_from") is _ABSENT  # Version 0.1
    earlier = first or _value(settings, "embed") is not _ABSENT
    published = _value(settings, "teacher.priors") is False
    notes = {
        key: f"{key} is no longer a setting, and was removed."
        for key in RETIRED_KEYS
        if _value(settings, key) is not _ABSENT
    }
    # Whoever asked for every sample has chosen the rate, and has all of its features.
    chosen = ["video.fps"] if _value(settings, "embed.coarse_to_fine") is False else []
    for key, old in OLD_DEFAULTS.items():
        if earlier and not published and key not in chosen and _value(settings, key) == old:
            new = _value(YAML(typ="safe").load(defaults), key)
            notes[key] = f"{key} had the old default, {old}, and now has the new one, {new}."
    for key in notes:
        text = without_key(text, key)
    text = with_new_keys(text, defaults)
    return with_settings(text, _PUBLISHED) if first and published else text, [*notes.values()]


def remove_retired_files(root: Path) -> None:
    for pattern in RETIRED_FILES:
        for path in list((root / workspace.WORK).glob(pattern)):
            path.unlink()


def _value(section: object, dotted: str) -> object:
    for key in dotted.split("."):
        section = section.get(key, _ABSENT) if isinstance(section, dict) else _ABSENT
    return section

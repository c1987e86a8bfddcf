import random

import pytest
from ruamel.yaml import YAML

from surgphase.config.editing import with_new_keys, with_settings
from surgphase.core import workspace

DEFAULTS = """\
# The phases.
phases:
  - A
  - B

video:
  fps: 1.0  # Samples a second.
  # About the border.
  crop: true  # Cut it off.
  rate: null  # Unset.

# About the student.
student:
  epochs: 3  # Passes.
  loss:
    weight: 2  # Nested.
"""


def load(text):
    return YAML(typ="safe").load(text)


def comments(text):
    return [line.partition("#")[2] for line in text.splitlines() if "#" in line]


def test_settings_change_values_and_keep_every_comment():
    changed = with_settings(
        DEFAULTS, {"video": {"fps": 5e-5, "crop": None}, "student": {"epochs": 9}}
    )
    assert load(changed) == {
        "phases": ["A", "B"],
        "video": {"fps": 5e-5, "crop": None, "rate": None},
        "student": {"epochs": 9, "loss": {"weight": 2}},
    }
    assert comments(changed) == comments(DEFAULTS)
    assert with_settings(DEFAULTS, {}) == DEFAULTS


def test_new_keys_come_with_their_comments_in_the_users_indentation():
    mine = "video:\n    fps: 2   # Mine.\n\n# Ours.\nphases:\n- X\n- Y\n"
    assert with_new_keys(mine, DEFAULTS) == (
        "video:\n    fps: 2   # Mine.\n"
        "    # About the border.\n    crop: true  # Cut it off.\n    rate: null  # Unset.\n"
        "\n# Ours.\nphases:\n- X\n- Y\n"
        "\n# About the student.\nstudent:\n  epochs: 3  # Passes.\n"
        "  loss:\n    weight: 2  # Nested.\n"
    )


@pytest.mark.parametrize("seed", range(20))
def test_whatever_keys_are_missing_come_back(seed):
    rng = random.Random(seed)

    def some(section):
        keys = rng.sample(list(section), rng.randint(1, len(section)))
        return {
            key: some(value) if isinstance(value := section[key], dict) and value else value
            for key in keys
        }

    for defaults in (DEFAULTS, (workspace.TEMPLATE / "params.yaml").read_text()):
        old = with_settings("_: 0\n", some(load(defaults))).removeprefix("_: 0\n")
        new = with_new_keys(old, defaults)
        assert load(new) == load(defaults)
        assert with_new_keys(new, defaults) == new

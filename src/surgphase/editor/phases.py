"""Changing the procedure's phases so that every annotation keeps its meaning."""

from collections.abc import Mapping, Sequence

from surgphase.archive.inventory import Inventory, inspect_data
from surgphase.config.editing import with_settings
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.core.files import write_text
from surgphase.core.timeline import NO_OPERATION, Timeline, pieces
from surgphase.errors import UserError
from surgphase.labels.vocabulary import Vocabulary, key


def set_phases(
    old: Params, inventory: Inventory, phases: Sequence[str], renamed: Mapping[str, str]
) -> None:
    """`renamed` gives the new name for an old one, which becomes its alias. Raises UserError."""
    if len(phases) < 2 or not all(phases):
        raise UserError("a procedure needs at least 2 phases, each with a name.")
    if twice := [phase for phase in phases if phases.count(phase) > 1]:
        raise UserError(f"{twice[0]} stands twice. List a phase once, even if it recurs.")
    new_names = {key(name): new for name, new in renamed.items()}
    aliases = {a: new_names.get(key(p), p) for a, p in old.labels.aliases.items()} | dict(renamed)
    aliases = {alias: phase for alias, phase in aliases.items() if key(alias) != key(phase)}
    labels = old.labels.model_copy(update={"aliases": aliases})
    params = old.model_copy(update={"phases": list(phases), "labels": labels})
    vocabulary = Vocabulary(phases, labels)
    for phase in phases:
        if (meant := vocabulary.meaning(phase)) != phase:
            raise UserError(
                f"in annotations, {phase} stands for {meant or NO_OPERATION}. Choose another name."
            )
    for video in inventory.videos:
        for each in video.timeline.segments if video.timeline else ():
            if renamed.get(each.phase, each.phase) not in phases:
                raise UserError(f"{each.phase} cannot go: the annotation of {video.name} uses it.")
    after = {video.name: video.timeline or Timeline() for video in inspect_data(params).videos}
    for video in inventory.videos:
        both = (video.timeline or Timeline()).segments, after.get(video.name, Timeline()).segments
        for _, (was, now) in pieces(*both):
            if was and [renamed.get(was[0].phase, was[0].phase)] != [each.phase for each in now]:
                raise UserError(
                    f"{was[0].phase} would not keep its meaning in the annotation of {video.name}. "
                    "Where phases are given by number, their order must stay."
                )
    text = with_settings(workspace.PARAMS.read_text(encoding="utf-8"), {"phases": params.phases})
    if aliases != old.labels.aliases:
        for value in (None, aliases):  # Emptied first, since a mapping is laid over the old one.
            text = with_settings(text, {"labels": {"aliases": value}})
    write_text(workspace.PARAMS, text)

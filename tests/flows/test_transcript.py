import random

import pytest

from flows import transcript
from flows.transcript import Transcript, tail
from surgphase.core import progress as run_log
from surgphase.core.progress import progress


@pytest.mark.parametrize("seed", range(5))
def test_lines_are_whole_however_the_writes_fall(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(transcript.time, "sleep", lambda _: None)
    log, chance = tmp_path / "log", random.Random(seed)
    log.touch()
    rest = bytearray("Müller\r\n\n\x1b[?25l 1%\r\x1b[2K\x1b[32m━━ 99%\x1b[0m\nno end".encode())

    def write_more():
        count = chance.randrange(4)
        with log.open("ab") as file:
            file.write(rest[:count])
        del rest[:count]
        return not rest

    assert list(tail(log, write_more)) == ["Müller", "━━ 99%", "no end"]


def test_output_is_divided_among_the_stages():
    sections = [
        ["WARNING: something"],
        ["Running stage 'a':", "Set aside: Running stage 'b':"],
        ["Stage 'b' didn't change, skipping"],
        ["Stage 'c@1' is cached - skipping run, checking out outputs"],
        ["Running stage 'd':", "ERROR: failed to reproduce 'd': failed to run: 'x', exited with 1"],
        ["ERROR: failed to reproduce 'e': No such file"],
    ]
    read, kinds = Transcript(line for section in sections for line in section), []
    for section in sections:
        assert list(read.section()) == section
        kinds.append(read.next and (read.next.stage, read.next.kind))
    assert kinds == [
        *[("a", "running"), ("b", "cached"), ("c@1", "cached")],
        *[("d", "running"), ("e", "failed"), None],
    ]
    assert read.failed == ["d", "e"]


def test_progress_is_logged_once_a_percent(tmp_path, monkeypatch):
    log = tmp_path / "log"
    monkeypatch.setenv(run_log.VARIABLE, str(log))
    assert list(progress(range(3), "Before the log")) == [0, 1, 2] and not log.exists()
    log.touch()
    assert list(progress(iter(range(1000)), "Counting", 1000)) == list(range(1000))
    reports = [run_log.parse_progress(line) for line in tail(log, lambda: True)]
    assert reports == [(percent, "Counting") for percent in range(101)]

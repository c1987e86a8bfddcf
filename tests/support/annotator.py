"""The editor's real server, and a person at its page."""

import re
import subprocess
from contextlib import contextmanager

from workspaces import ENVIRONMENT


class Server:
    def __init__(self, root, *arguments):
        self.root = root
        self.start(*arguments, "--port", "0")

    def start(self, *arguments):
        command = ["surgphase", "annotate", "--no-browser", *arguments]
        self.process = subprocess.Popen(
            command, cwd=self.root, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True
        )
        printed = (re.search(r"http://127.0.0.1:(\d+)/\S+", line) for line in self.process.stdout)
        self.address, self.port = next(filter(None, printed)).group(0, 1)

    def stop(self):
        self.process.terminate()
        self.process.communicate()


class Annotator:
    """One tab. Its methods return once the page has saved and redrawn."""

    def __init__(self, tab):
        self.tab = tab

    def open(self, name):
        self.tab.locator(".row", has=self.tab.get_by_text(name, exact=True)).click()
        self.tab.wait_for_selector("#labels[aria-busy=false]")
        return self

    def settle(self):
        self.tab.wait_for_selector("#saved:text('Saving')", state="detached")
        self.tab.wait_for_selector("#labels[aria-busy=false]")

    def press(self, *keys):
        for key in keys:
            self.tab.keyboard.press(key)
        self.settle()

    def go(self, second):
        """By the keyboard alone."""
        self.press("Home", *["Shift+ArrowRight"] * (second // 10), *["ArrowRight"] * (second % 10))

    def shown_time(self):
        """Of the picture, once it is at rest."""
        canvas = self.tab.wait_for_selector("#picture canvas[aria-busy=false]")
        return float(canvas.get_attribute("data-time"))

    def answer(self, label):
        """In the walk, by a finger."""
        self.tab.locator("#walk[aria-busy=false] button", has_text=label).first.tap()
        self.settle()

    def ribbon(self):
        """Each piece's left edge and width as shares, its colour, and whether it is a guess."""
        return self.tab.locator("#labels .segment").evaluate_all(
            """pieces => pieces.map(({style, classList}) => [parseFloat(style.left) / 100,
                parseFloat(style.width) / 100, classList[1], classList.contains('guess')])"""
        )


@contextmanager
def annotating(browser, address, who="Ann", **device):
    """A browser of one's own. An error in the page, or a request elsewhere, fails the test."""
    context, faults = browser.new_context(**device), []
    context.set_default_timeout(60_000)
    context.add_init_script(
        f"if (origin != 'null') sessionStorage['surgphase annotator'] ??= {who!r}"
    )
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
    context.on("dialog", lambda d: (d.type == "alert" and faults.append(d.message), d.accept()))
    tab = context.new_page()
    tab.goto(address)
    try:
        yield Annotator(tab)
    finally:
        context.close()
    assert not faults, faults

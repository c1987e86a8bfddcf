"""Firefox and WebKit, behind the three methods of a Playwright page that the main path needs.

Playwright drives only its own builds of these two, and WebDriver drives the system's.
"""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager

import httpx
import pytest

DRIVERS = {"firefox": ["geckodriver"], "webkit": ["xvfb-run", "-a", "WebKitWebDriver"]}
CAPABILITIES = {"firefox": {"moz:firefoxOptions": {"args": ["-headless"]}}, "webkit": {}}


class Tab:
    def __init__(self, client, capabilities):
        self._client, self._session = client, ""
        made = self._post("", capabilities={"alwaysMatch": capabilities})
        self._session = f"/{made['sessionId']}"
        self._post("/window/rect", width=1280, height=900)

    def goto(self, url):
        self._post("/url", url=url)

    def evaluate(self, expression):
        return self._post("/execute/sync", script=f"return {expression}", args=[])

    def click(self, selector):
        (element,) = self._post("/element", using="css selector", value=selector).values()
        self._post(f"/element/{element}/click")

    def _post(self, path, **body):
        reply = self._client.post(f"/session{self._session}{path}", json=body)
        assert reply.is_success, reply.text
        return reply.json()["value"]


@contextmanager
def driven(browser):
    command = DRIVERS[browser]
    if missing := [each for each in (command[0], command[-1]) if not shutil.which(each)]:
        pytest.skip(f"{missing[0]} is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    driver = subprocess.Popen([*command, f"--port={port}"], start_new_session=True)
    transport = httpx.HTTPTransport(retries=8)  # Until it listens
    try:
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", transport=transport, timeout=120
        ) as client:
            yield Tab(client, CAPABILITIES[browser])
    finally:
        os.killpg(driver.pid, signal.SIGTERM)
        driver.wait()


def until(tab, expression):
    """The expression's value, once it is true."""
    deadline = time.monotonic() + 120
    while not (value := tab.evaluate(expression)):
        assert time.monotonic() < deadline, (
            f"{expression}\n{tab.evaluate('document.body.innerText')}"
        )
        time.sleep(0.05)
    return value

import os
import shutil
from pathlib import Path

import pytest

# No test may report its runs to a real server.
os.environ.pop("PREFECT_API_URL", None)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


# Playwright keeps an event loop running, which other tests must not find.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    names = ("chromium", "chromium-browser", "google-chrome")
    if not (chromium := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("SURGPHASE_REAL_DATA"):
        pytest.skip("SURGPHASE_REAL_DATA is not set")
    return Path(os.environ["SURGPHASE_REAL_DATA"]).resolve()


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A tiny workspace after `dvc repro`, shared by all tests. Read it; change `workspace_copy`."""
    from workspaces import make_workspace, repro

    root = tmp_path_factory.mktemp("finished")
    make_workspace(root)
    repro(root)
    return root


@pytest.fixture
def workspace_copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "workspace", symlinks=True)


@pytest.fixture(scope="session")
def model_folder(finished, tmp_path_factory):
    """The finished workspace's bundle, with an ARST, away from its workspace."""
    from bundles import with_arst

    return with_arst(finished / "outputs/model", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def operation_video(finished):
    """The finished workspace's test video."""
    return finished / "data/videos/synthetic03.mp4"

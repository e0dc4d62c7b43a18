"""A real browser, for the report and for Locust's web UI."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

_PATH = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
MARKS = [
    pytest.mark.slow,
    pytest.mark.xdist_group("chromium"),
    pytest.mark.skipif(not _PATH, reason="No chromium on PATH: apt-get install chromium"),
]


@contextmanager
def launched():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=_PATH)

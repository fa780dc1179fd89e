import gzip
import json
import os
import re
import shutil
import sqlite3
from contextlib import closing
from html.parser import HTMLParser
from pathlib import Path

import pytest

import fleetsearch
from tests.reports.studies import store

SLOW_MS = 120_000


class Written(HTMLParser):
    """A report without a browser: its text by section, its elements' ids, and its plots."""

    def __init__(self, path):
        super().__init__()
        self.parts, self.ids, self._where = {}, [], "top"
        self.feed(Path(path).read_text("utf-8"))
        self.plots = json.loads(self.parts.get("plots", "{}"))

    def handle_starttag(self, tag, attributes):
        name = dict(attributes).get("id")
        self.ids += [name] if name else []
        if tag in ("section", "script", "style", "header", "footer"):
            self._where = name or tag
        elif tag in ("td", "th", "dd", "small"):
            self.handle_data(" ")

    def handle_data(self, data):
        self.parts[self._where] = self.parts.get(self._where, "") + data

    def __getitem__(self, section):
        return re.sub(r"\s+", " ", self.parts[section])

    def trace(self, plot, name):
        (found,) = (each for each in self.plots[plot]["data"] if each["name"] == name)
        return found


@pytest.fixture
def written(folder):
    """Store the studies, and report on the last."""

    def write(*studies):
        for study in studies:
            store(study)
        return Written(fleetsearch.report())

    return write


@pytest.fixture
def h200(folder):
    """A search, an audit and a roofline that real H200s ran, in format 1."""
    with closing(sqlite3.connect("fleetsearch.db")) as database:
        dump = gzip.decompress(Path(__file__).with_name("h200.sql.gz").read_bytes())
        database.executescript(dump.decode())


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on the PATH")
    with api.sync_playwright() as playwright:
        started = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        yield started
        started.close()


@pytest.fixture
def visit(browser, request):
    """Open a URL. A console error, or a request to anywhere but `home`, fails the test.

    With the parameter "phone", the screen is narrow and takes touches. Screenshots are left in
    $SCREENSHOTS, if that is set.
    """
    phone = getattr(request, "param", None) == "phone"
    viewport = {"width": 390 if phone else 1280, "height": 900}
    page, problems = browser.new_page(viewport=viewport, has_touch=phone, is_mobile=phone), []
    page.set_default_timeout(SLOW_MS)
    page.on("console", lambda line: line.type == "error" and problems.append(line.text))
    page.on("pageerror", lambda error: problems.append(error))

    def go(url, home=None):
        def gate(route):
            if route.request.url.startswith(home or url):
                route.continue_()
            else:
                problems.append(route.request.url)
                route.abort()

        page.route("**/*", gate)
        page.goto(url)
        return page

    yield go
    if pictures := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(pictures, f"{request.node.name}.png"), full_page=True)
    page.close()
    assert problems == []

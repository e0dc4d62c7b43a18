"""Locust's web UI in a real browser, behind Locust's login and under a base path."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from chaos.target.address import free_port
from tests import chromium
from tests.harness import LOCUST, started, wait_until
from tests.load.locust_command import listeners_of, url_of
from tests.mock.harness import in_thread

pytestmark = chromium.MARKS
HOSTILE = "<img src=x onerror=alert(1)> ![a](x) <b>bold</b>"
LOCUSTFILE = """
from flask import redirect
from flask_login import UserMixin, login_user
from locust import events

from chaos.load.user import ChaosUser


class Mine(ChaosUser):
    workloads = {"completions": 1}


class Person(UserMixin):
    id = "me"


@events.init.add_listener
def add_login(environment, **_):
    if ui := environment.web_ui:
        ui.app.config["SECRET_KEY"] = "of-the-test"
        ui.login_manager.user_loader(lambda _: Person())
        ui.app.get("/enter")(lambda: login_user(Person()) and redirect("/base/"))
"""
PLUGIN = f"""
from chaos.checks import Check
from chaos.events import FaultEnded


class Planted(Check):
    name, summary = "planted", "Fails a run in which a fault was fired."

    def observe(self, event):
        if isinstance(event, FaultEnded):
            self.report("planted", "error", {HOSTILE!r})
"""
PATIENCE = 120_000


class WebUi:
    def __init__(self, page, base):
        self.page, self.base = page, base
        self.headline = page.locator("#chaos h2")

    def start(self, **fields):
        if self.button("New").is_visible():
            self.button("New").click()
        self.page.get_by_text("Custom parameters").click()
        for name, value in fields.items():
            self.page.locator(f"input[name={name}]").fill(value)
        self.button("Start").click()
        expect(self.button("Start")).to_have_count(0, timeout=PATIENCE)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def shows(self, part, text):
        expect(self.page.locator(part)).to_contain_text(text, timeout=PATIENCE)

    def has_stopped(self):
        expect(self.button("New")).to_be_visible(timeout=PATIENCE)

    def header_adds(self, words):
        expect(self.page.locator(f'header [data-chaos="{words}"]')).to_be_visible(timeout=PATIENCE)

    def get(self, path):
        return self.page.request.get(f"{self.base}/{path}")


@pytest.mark.parametrize(
    "options", [[], pytest.param(["--processes", 2], marks=pytest.mark.full)], ids=str
)
def test_the_first_screen_tells_of_mistakes_faults_causes_and_the_verdict(tmp_path, options):
    (tmp_path / "mine.py").write_text(LOCUSTFILE)
    (tmp_path / "planted.py").write_text(PLUGIN)
    port = free_port()
    command = [*LOCUST, "-f", "mine.py", "--out", "run", "--metrics-port", 0, "--faults", "none"]
    command += ["--web-port", port, "--web-login", "--web-base-path", "/base", "-u", 2]
    with (
        in_thread(token_interval="10ms", defect=["no-done:20"]) as mock,
        started(
            [*command, "--plugin", "planted.py", "-H", url_of(mock), *options], tmp_path
        ) as run,
        chromium.launched() as browser,
    ):
        wait_until(lambda: port in [one.port for one in listeners_of(run)], 120, "the web UI")
        page, complaints = browser.new_page(viewport={"width": 1366, "height": 768}), []
        page.set_default_timeout(PATIENCE)
        for kind in "pageerror", "dialog":
            page.on(kind, lambda complaint: complaints.append(str(complaint)))
        page.goto(f"http://127.0.0.1:{port}/enter")
        ui = WebUi(page, f"http://127.0.0.1:{port}/base")

        # Two in a row, since Locust's page ignores statistics that equal the last.
        for fields, said in (
            ({"seed": HOSTILE}, HOSTILE),
            ({"seed": "1", "workloads": "chta"}, "chta"),
        ):
            ui.start(**fields)
            ui.shows("#chaos h2", said)
            ui.has_stopped()

        ui.start(workloads="", host=f"{url_of(mock)}/elsewhere")
        ui.shows("#chaos h2", re.compile("^ERROR .* Check the URL"))
        ui.has_stopped()

        ui.start(host=url_of(mock), spawnRate="10")
        ui.shows("#chaos h2", "FAILING 1 cause fails this run.")
        ui.shows("#chaos-servers", "serving")
        ui.shows("#chaos-causes", re.compile(r"exactly one \[DONE\].*Next: "))
        expect(page.locator("#chaos-chart")).not_to_have_attribute("data-points", "0")
        assert page.request.post(f"{ui.base}/chaos/faults", data={"name": "kill-api"}).status == 400
        assert page.request.post(f"{ui.base}/chaos/faults", form={"name": "drop-all"}).status == 400
        ui.button("drop-all").dblclick()
        ui.shows("#chaos-faults", re.compile(r"^overdrop-all at .*open request"))
        ui.shows("#chaos-causes", HOSTILE)
        ui.header_adds(", 2 causes")

        ui.button("Stop").click()
        ui.shows("#chaos h2", "FAIL 2 causes fail this run.")
        ui.has_stopped()
        assert run.verdict["faults"] == {"drop-all": 1}
        assert ui.get("stats/requests").json()["stats"][-1]["num_failures"] == run.totals["failed"]
        page.get_by_role("tab", name="Failures").click()
        ui.shows("main", f"FINDINGplanted{HOSTILE}")
        assert page.locator("#chaos img, main img").count() == 0
        link = page.get_by_role("link", name="Open the report")
        expect(link).to_be_in_viewport()
        report = link.get_attribute("href")
        assert page.request.get(report).body() == (run.folder / "report.html").read_bytes()
        assert ui.get("chaos/reports/verdict.json").status == 404
        for url in report, f"{ui.base}/chaos/run":
            reply = httpx.get(url, headers={"Origin": "http://127.0.0.1:1"}, trust_env=False)
            assert "/base/login" in reply.headers["Location"]
            assert reply.headers["Access-Control-Allow-Origin"] == f"http://127.0.0.1:{port}"

        ui.start(seed="abc")
        ui.shows("#chaos h2", "ERROR --seed: 'abc' is not a whole number.")
        ui.has_stopped()
        expect(link).to_have_count(0)
        expect(page.locator("#chaos-causes")).to_be_hidden()
        assert page.request.get(report).status == 404
    assert complaints == []
    assert "Traceback" not in run.output

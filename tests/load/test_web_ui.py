import json
from contextlib import contextmanager

import httpx
import pytest

from tests.harness import clean_env, wait_until
from tests.load.locust_command import (
    await_end_of,
    await_traffic,
    family_of,
    listeners_of,
    locust,
    url_of,
)
from tests.mock.harness import in_thread

KEY, TEAM = "key-of-the-server", "value-of-a-header"
# Every field that the page posts, as it posts those that are untouched.
FORM = {
    "user_count": "2",
    "spawn_rate": "100",
    "run_time": "",
    "profile": "",
    "seed": "",
    "strict": "false",
    "workloads": "",
    "model": "",
    "stall_timeout": "",
}


class Page:
    def __init__(self, run, client, mock):
        self.run, self.client, self.mock = run, client, mock

    def start(self, **fields):
        form = FORM | {"host": url_of(self.mock)} | fields
        assert self.client.post("/swarm", data=form).json()["success"]

    def edit(self, users):
        form = {name: value for name, value in FORM.items() if name not in ("run_time", "profile")}
        assert self.client.post("/swarm", data=form | {"user_count": users}).json()["success"]

    def stop(self):
        assert self.client.post("/stop").json()["success"]

    def shows(self, **wanted):
        def holds():
            # From the page itself, since Locust caches its statistics for two seconds.
            text = self.client.get("/").text.partition("window.templateArgs = ")[2]
            return wanted.items() <= json.JSONDecoder().raw_decode(text)[0].items()

        wait_until(holds, what=str(wanted))

    def logs(self, text):
        wait_until(lambda: text in self.client.get("/logs").text, what=text)

    def verdict(self, folder):
        file = self.run.folder.with_name(folder) / "verdict.json"
        wait_until(file.exists, what=f"a verdict in {folder}")
        return json.loads(file.read_text())


@contextmanager
def web_ui(cwd, *args):
    env = clean_env(VLLM_API_KEY=KEY)
    with (
        in_thread(token_interval="1ms", api_key=KEY) as mock,
        locust(cwd, "--web-port", 0, "-H", url_of(mock), *args, env=env) as run,
    ):
        [(host, port)] = wait_until(lambda: listeners_of(run), what="the web UI")
        assert host == "127.0.0.1"
        with httpx.Client(base_url=f"http://{host}:{port}", timeout=60, trust_env=False) as client:
            yield Page(run, client, mock)


def test_each_start_is_a_run_of_its_own(tmp_path):
    with web_ui(tmp_path, "--seed", 5, "--header", f"X-Team: {TEAM}", "-t", "1h") as page:
        index = page.client.get("/").text
        assert "stall_timeout" in index
        assert not any(word in index for word in (KEY, TEAM, "server_log"))

        page.start(run_time="1", seed="11", workloads="chat")
        first = page.verdict("run")
        page.shows(state="stopped")
        assert (first["verdict"], first["seed"]) == ("pass", 11), page.run.output

        page.start()
        await_traffic(page.mock)
        page.edit(users=5)
        wait_until(lambda: page.mock.metric("num_requests_running") > 3, what="more load")
        page.edit(users=1)
        page.shows(user_count=1)
        family = family_of(page.run)
        page.stop()
        second = page.verdict("run-2")
        assert second["verdict"] == "pass", page.run.output
        assert second["seed"] not in (5, 11)
        await_end_of(family)
        page.run.process.terminate()
        assert page.run.finish().status == 0


@pytest.mark.slow
def test_mistakes_show_in_the_log_and_leave_the_page_usable(tmp_path):
    with web_ui(tmp_path) as page:
        for fields, message in [
            ({"seed": "abc"}, "not a whole number"),
            ({"host": "localhost"}, "not an http or https URL"),
            ({"host": f"{url_of(page.mock)}/elsewhere"}, "Check the URL"),
            ({"workloads": "chta"}, "Did you mean 'chat'"),
        ]:
            page.start(**fields)
            page.logs(message)
            page.shows(state="stopped", user_count=0)
        page.start(run_time="1h")
        await_traffic(page.mock)
        page.stop()
        assert page.verdict("run")["verdict"] == "inconclusive"
        assert "Traceback" not in page.run.output


@pytest.mark.slow
def test_autostart_runs_for_its_time_and_quits(tmp_path):
    with web_ui(tmp_path, "--autostart", "--autoquit", 0, "-t", 1, "-u", 2) as page:
        assert page.run.finish().status == 0, page.run.output
        assert page.verdict("run")["totals"]["ok"] > 0

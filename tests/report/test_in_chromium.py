"""report.html in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from tests import chromium
from tests.cli.test_commands import invoke
from tests.report.runs import HOSTILE, MadeUpRun

pytestmark = chromium.MARKS
# The pixels of the first chart, which holds the marks, that are as red as an unplanned death.
RED_PIXELS = """() => {
  const canvas = document.querySelector("canvas");
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return data.filter((red, at) => at % 4 == 0 && red > 200 && data[at + 1] < 60).length;
}"""
RECORD_LABELS = """
  window.labels = [];
  CanvasRenderingContext2D.prototype.fillText = function (text) { labels.push([this.font, text]); };
"""


@pytest.fixture(scope="module")
def browser():
    with chromium.launched() as browser:
        yield browser


@pytest.fixture
def page(browser, tmp_path):
    """Of a run with hostile text everywhere. It must load nothing else, and raise nothing."""
    run = MadeUpRun(model=HOSTILE).load(200).kill().load(200).die(HOSTILE).load(180)
    folder = run.trouble(HOSTILE, HOSTILE, [HOSTILE]).save(tmp_path / "run")
    invoke("report", folder)
    url, page = (folder / "report.html").as_uri(), browser.new_page()
    page.set_viewport_size({"width": 1200, "height": 1100})
    loaded, complaints = [], []
    page.on("request", lambda request: loaded.append(request.url))
    page.on("console", lambda said: complaints.extend([said.text] * (said.type == "error")))
    for kind in "pageerror", "dialog":
        page.on(kind, lambda complaint: complaints.append(str(complaint)))
    page.goto(url)
    yield page
    page.close()
    assert (loaded, complaints) == ([url], [])


def test_the_verdict_and_its_cause_show_and_hostile_text_stays_text(page):
    expect(page.locator("h1")).to_have_text("FAIL 2 causes fail this run.")
    death = page.locator("#finding-1")
    expect(death).to_contain_text("Root causeKeyError: </script><script>document.title=")
    expect(death.locator("pre.command")).to_contain_text("--seed 7")
    expect(page.get_by_role("row", name="kill-engine 1 100ms 10s")).to_be_visible()
    assert page.title().startswith("FAIL")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    page.set_viewport_size({"width": 400, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")


def test_the_timeline_zooms_and_names_what_is_pointed_at(page):
    charts = page.locator("#charts")
    expect(charts).to_have_attribute("data-view", "0 600")
    expect(charts.locator("canvas")).to_have_count(5)
    narrow = page.wait_for_function(RED_PIXELS).json_value()
    box = charts.locator(".u-over").nth(2).bounding_box()

    def point_at(second):
        page.mouse.move(box["x"] + box["width"] * second / 600, box["y"] + 20, steps=3)

    point_at(415)
    expect(page.locator("#pointed")).to_contain_text("Engine death (unplanned): KeyError for 10s")
    point_at(380)
    expect(charts.locator(".u-legend").nth(1)).to_contain_text("ok10")
    page.mouse.down()
    point_at(440)
    page.mouse.up()
    expect(charts).to_have_attribute("data-view", re.compile("(379|38[01]) (439|44[01])"))
    page.wait_for_function(f"() => ({RED_PIXELS})() > {5 * narrow}")
    page.get_by_role("button", name="Whole run").click()
    expect(charts).to_have_attribute("data-view", "0 600")
    page.locator("#finding-1 a[data-at]").click()
    expect(charts).to_have_attribute("data-view", "389 449")


def test_the_timeline_zooms_and_moves_by_keyboard_and_by_touch(page):
    charts = page.locator("#charts")
    charts.focus()
    for key, view in ("+", "150 450"), ("ArrowRight", "225 525"), ("-", "0 600"), ("=", "150 450"):
        page.keyboard.press(key)
        expect(charts).to_have_attribute("data-view", view)
    page.keyboard.press("0")
    box = charts.locator(".u-over").nth(2).bounding_box()
    screen = page.context.new_cdp_session(page)
    screen.send("Emulation.setTouchEmulationEnabled", {"enabled": True, "maxTouchPoints": 2})

    def swipe(before, after):
        for kind, shares in ("touchStart", before), ("touchMove", after), ("touchEnd", []):
            xs = [box["x"] + share * box["width"] for share in shares]
            points = [{"id": n, "x": x, "y": box["y"] + 20} for n, x in enumerate(xs)]
            screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    swipe([0.4, 0.6], [0.1, 0.9])
    expect(charts).to_have_attribute("data-view", "225 375")
    swipe([0.7], [0.3])
    expect(charts).to_have_attribute("data-view", "285 435")


def test_a_link_opens_its_finding_whose_command_can_be_copied(page):
    finding = page.locator("#finding-2")
    expect(finding).not_to_have_attribute("open", "")
    page.evaluate("location.hash = '#finding-2'")
    finding.get_by_role("button", name="Copy").first.click()
    expect(finding.get_by_role("button").first).to_have_text("Copied")
    assert page.evaluate("String(getSelection())").startswith("vllm-chaos soak made-up")


def test_axis_labels_are_whole_on_a_dense_dark_screen_and_in_an_outage(browser, tmp_path):
    run = MadeUpRun().load(100).die().kill(takes=300).load(100)
    invoke("report", folder := run.save(tmp_path / "run"))
    page = browser.new_page(device_scale_factor=2, color_scheme="dark")
    page.add_init_script(RECORD_LABELS)
    page.goto((folder / "report.html").as_uri())
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 22, 29)")
    chart = page.locator(".u-over").nth(1)
    chart.drag_to(chart, source_position={"x": 450, "y": 9}, target_position={"x": 550, "y": 9})
    expect(page.get_by_role("button", name="Whole run")).to_be_enabled()
    fonts, texts = zip(*page.evaluate("labels"), strict=True)
    page.close()
    assert {font.split()[0] for font in fonts} == {"24px"}
    assert any(text.endswith("GB") for text in texts)
    assert [text for text in set(texts) if len(text) > 9] == ["kill-engine"]

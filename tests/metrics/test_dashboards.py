import json
import re
import warnings
from itertools import combinations

import pytest

from tests.harness import ROOT
from tests.metrics.boards import BOARDS, panels, queries

with warnings.catch_warnings():
    # The SDK would rather make schema 2, which only the newest Grafana reads.
    warnings.simplefilter("ignore", DeprecationWarning)
    from dashboards.source.render import rendered

each_board = pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)


def test_the_json_is_current():
    stored = {path.name: path.read_text() for path in ROOT.glob("dashboards/*.json")}
    is_current = stored == rendered()
    assert is_current, "Run `make dashboards`."


def test_the_first_row_answers_whether_we_can_release():
    row, first = BOARDS["overview"]["panels"][:2]
    assert row["title"] == first["title"] == "Can we release?"
    answers = first["fieldConfig"]["defaults"]["mappings"][0]["options"].values()
    assert [answer["text"] for answer in answers if answer["color"] == "green"] == ["Yes: passed"]


@each_board
def test_panels_are_explained_and_never_green_without_data(board):
    for panel in panels(board):
        settings = panel["fieldConfig"]["defaults"]
        assert all([panel["description"], settings["unit"], settings["noValue"]]), panel["title"]
        assert panel["datasource"] == {"type": "prometheus", "uid": "${datasource}"}
        if panel["type"] == "stat":
            assert settings["thresholds"]["steps"][0]["color"] == "text"


@each_board
def test_panels_have_their_own_ids_and_places(board):
    assert len({panel["id"] for panel in board["panels"]}) == len(board["panels"])
    places = [panel["gridPos"] for panel in board["panels"]]
    cells = [
        {(p["x"] + x, p["y"] + y) for x in range(p["w"]) for y in range(p["h"])} for p in places
    ]
    assert not any(one & other for one, other in combinations(cells, 2))
    assert max(place["x"] + place["w"] for place in places) == 24


@each_board
def test_every_variable_is_defined(board):
    used = set(re.findall(r"\$\{?([a-z]\w*)", json.dumps(board)))
    assert used == {variable["name"] for variable in board["templating"]["list"]}


def test_every_series_of_ours_is_narrowed_to_the_chosen_run():
    for _, title, target in queries():
        assert not re.search(r'vllm_chaos_\w+\b(?!\{run="\$run")', target["expr"]), title

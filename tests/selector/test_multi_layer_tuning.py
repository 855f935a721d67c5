"""tune_layers shares a time limit between layers. A simulated clock replaces every measurement."""

import math
from types import SimpleNamespace

import pytest

import clselect as cs
from clselect.tuning import multi_layer_tuner
from clselect.tuning.tuner import Attempt
from clselect.tuning.workload import Workload

SMALL, MEDIUM, LARGE = (cs.Gemm(a=(size, 2), b=(2, 2)) for size in (1, 2, 6))
LAYERS = [("small", SMALL), ("medium 1", MEDIUM), ("large", LARGE), ("medium 2", MEDIUM)]


@pytest.fixture
def searches(monkeypatch):
    """Return the (layer, budget) of each search. A layer takes one second per row, and tuning halves that."""
    calls = []

    def search_layer(layer, device, budget, track_progress):
        calls.append((layer, budget))
        untuned, winner = Attempt(kernel="old", seconds=layer.a[0]), Attempt(kernel="new", seconds=layer.a[0] / 2)
        return cs.Tuning(layer=layer, device="", winner=winner, untuned=untuned, attempts=(winner,), untried=0)

    clock = SimpleNamespace(monotonic=lambda: sum(budget for _, budget in calls))
    monkeypatch.setattr(multi_layer_tuner, "time", clock)
    monkeypatch.setattr(multi_layer_tuner, "search_layer", search_layer)
    monkeypatch.setattr(Workload, "build_plan", lambda workload, evaluation: None)
    monkeypatch.setattr(Workload, "measure_plan", lambda workload, plan, rounds: [workload.layer.a[0]])
    return calls


@pytest.mark.parametrize(
    ("budget", "time_limit", "expected_budgets"),
    [(10, None, [10, 10, 10]), (100, 110, [60, 40, 10]), (20, 110, [20, 20, 20]), (10, 5, [3, 2]), (10, 0, [])],
)
def test_tune_layers_gives_time_to_slowest_layers_first(searches, budget, time_limit, expected_budgets):
    cs.tune_layers(LAYERS, budget=budget, time_limit=time_limit)
    assert [layer for layer, _ in searches] == [LARGE, MEDIUM, SMALL][: len(expected_budgets)]
    assert [seconds for _, seconds in searches] == pytest.approx(expected_budgets)


def test_summary_totals_every_occurrence(searches):
    summary = cs.tune_layers(LAYERS, time_limit=5)
    assert (summary.seconds_before, summary.seconds_after) == (11, 6)
    assert "medium 1 (+1)" in str(summary)
    assert "1 not reached" in str(summary)


@pytest.mark.parametrize("budget", [10, math.inf])
def test_progress_is_one_bar_with_literal_names(searches, capsys, budget):
    cs.tune_layers({"[bold]x\x1b": SMALL}, budget=budget, progress=True)
    (line,) = capsys.readouterr().err.splitlines()
    assert "tuning 1/1 [bold]x\\x1b" in line


@pytest.mark.parametrize("time_limit", [-1, math.nan])
def test_tune_layers_rejects_invalid_time_limit(time_limit):
    with pytest.raises(ValueError, match="time_limit must be 0 seconds or more"):
        cs.tune_layers(LAYERS, time_limit=time_limit)

import json
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from torch import nn

from bench import chart, report, summary
from bench.case import Case, Reference, count_flops
from bench.machine import Peak
from bench.race import Race, Result, Schedule, is_outpaced, turn_order

PEAK = Peak(gflops=100.0, vector_bits=256)


def make_race(*results):
    return Race(Case("model", batch=1, threads=2), flops=10**9, results=list(results))


def timed(name, *medians, **fields):
    return Result(name, round_medians_s=list(medians), **fields)


def test_ratio_is_against_the_fastest_peer_that_did_not_fail():
    ours = timed("fusee", 0.02)
    broken = timed("broken", 0.001, failure="wrong output")
    race = make_race(ours, timed("slow", 0.09), timed("fast", 0.03), broken)
    assert race.fastest_peer.runtime == "fast"
    assert report.speed_ratio(race, ours) == pytest.approx(1.5)
    assert report.speed_ratio(race, broken) is None
    assert report.share_of_peak(race, ours, PEAK) == pytest.approx(0.5)


def test_no_ratio_is_claimed_without_a_peer():
    race = make_race(timed("fusee", 0.02))
    assert report.speed_ratio(race, race.fusee) is None


def test_one_disturbed_round_moves_neither_median_nor_spread():
    result = timed("fusee", 9.0, 10.0, 500.0, 11.0, 9.0)
    assert result.median_s == 10.0
    assert result.spread == pytest.approx(0.2)


def test_every_runtime_gets_to_go_first():
    orders = ["".join(turn_order("abc", number)) for number in range(4)]
    assert orders == ["abc", "bca", "cab", "abc"]


def test_only_a_peer_that_is_far_behind_in_every_round_stops_taking_turns():
    results = [
        timed("fusee", 9.0, 9.0),
        timed("fastest", 1.0, 1.0),
        timed("disturbed", 5.0, 1.1),
        timed("untried", 5.0),
        timed("slow", 2.0, 1.5),
    ]
    race = make_race(*results)
    assert [each.runtime for each in results if is_outpaced(race, each)] == ["slow"]


def test_summaries_set_fusee_against_the_best_peer_of_each_measure():
    def race_with(time):
        return make_race(
            timed("fusee", time, first_result_s=2.0, loading_peak_mb=90, serving_peak_mb=60),
            timed("openvino", 1.0, first_result_s=5.0, loading_peak_mb=50, serving_peak_mb=200),
            timed("inductor", 3.0, first_result_s=40.0, loading_peak_mb=100, serving_peak_mb=80),
        )

    def last_row(table):
        return [cell.strip() for cell in table.splitlines()[-1].split("|")[4:] if cell.strip()]

    races = [race_with(1.0), race_with(0.25)]
    assert last_row(summary.speed(races)) == ["2.00x"]
    assert last_row(summary.first_results(races)) == ["2.00 s", "40.0 s", "20.0x", "5.00 s", "2.5x"]
    assert last_row(summary.memory(races)) == ["90", "100 (inductor)", "0.90x"]


def test_the_chart_has_a_bar_for_each_case_with_a_ratio():
    races = [make_race(timed("fusee", time), timed("<peer>", 3.0)) for time in (1.0, 2.0)]
    races.append(make_race(Result("fusee", failure="wrong"), timed("peer", 3.0)))
    figures = report.as_json(report.Setting("", {2: PEAK}, Schedule(1, 0.1), []), races)
    svg = ElementTree.fromstring(chart.draw(list(chart.bars(figures)), "a & b"))
    _background, first, second = svg.findall("{*}rect")
    assert float(first.get("width")) == pytest.approx(2 * float(second.get("width")))
    assert {"3.00x", "1.50x", "<peer>"} <= {text.text for text in svg.findall("{*}text")}


def test_fusee_at_other_settings_is_no_peer_in_the_summary_or_the_chart():
    race = make_race(
        timed("fusee", 1.0, serving_peak_mb=60),
        timed("fusee-tolerance", 0.5, serving_peak_mb=30, is_peer=False),
        timed("openvino", 2.0, serving_peak_mb=120),
    )
    assert "120 (openvino)" in summary.memory([race])
    figures = report.as_json(report.Setting("", {2: PEAK}, Schedule(1, 0.1), []), [race])
    assert list(chart.bars(figures)) == [("model", 2.0, "openvino")]


def test_every_report_names_a_failed_peer():
    race = make_race(timed("fusee", 0.02), Result("broken", failure="no such operator"))
    assert "broken failed: no such operator" in report.table(race, PEAK)
    assert "broken" in summary.speed([race])
    setting = report.Setting("processor", {2: PEAK}, Schedule(1, 0.1), [])
    results = json.loads(json.dumps(report.as_json(setting, [race])))["cases"][0]["results"]
    assert results[0]["median_s"] == 0.02
    assert results[1] == {"runtime": "broken", "failure": "no such operator", "refused": False}


@pytest.mark.parametrize("earlier", [False, True])
def test_cold_figures_from_an_earlier_run_are_labelled(earlier):
    race = make_race(timed("peer", 0.02, first_result_s=12.0, recorded_earlier=earlier))
    assert (r"12.0 s \*" in report.table(race, PEAK)) == earlier


@pytest.mark.parametrize(
    ("seconds", "text"), [(3.5e-5, "35.0 us"), (0.009, "9.00 ms"), (0.222, "222 ms"), (4, "4.00 s")]
)
def test_durations_have_three_digits(seconds, text):
    assert report.duration(seconds) == text


def test_error_is_relative_to_the_largest_output():
    reference = Reference([], np.float32([0, -1000]))
    assert reference.check(np.float32([0.05, -1000])) == pytest.approx(5e-5)


@pytest.mark.parametrize(
    "output",
    [np.float32([1, 1.001]), np.float32([1, np.nan]), np.float32([1]), np.float16([1, 1])],
    ids=["value", "nan", "shape", "dtype"],
)
def test_a_wrong_output_is_refused(output):
    with pytest.raises(ValueError, match="eager"):
        Reference([], np.float32([1, 1])).check(output)


def test_flops_include_recurrent_layers():
    steps, width = 5, 8
    workload = (nn.LSTM(width, width), (torch.ones(steps, 1, width),))
    assert count_flops(workload) == 2 * steps * 4 * width * 2 * width


def test_flops_include_attention():
    class Attention(nn.Linear):
        def forward(self, x):
            x = super().forward(x)
            return nn.functional.scaled_dot_product_attention(x, x, x)

    heads, length, width = 3, 5, 8
    projection = 2 * heads * length * width * width
    attention = 2 * 2 * heads * length * length * width
    workload = (Attention(width, width), (torch.ones(1, heads, length, width),))
    assert count_flops(workload) == projection + attention

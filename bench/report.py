"""The results as Markdown and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from bench import cache
from bench.machine import Peak, is_capped
from bench.race import Race, Result, Schedule
from bench.runtimes import Runtime
from bench.start_up import Start, Starts


@dataclass(frozen=True)
class Setting:
    """What a reader needs in order to judge the figures."""

    processor: str
    peaks: dict[int, Peak]  # By the number of threads.
    schedule: Schedule
    runtimes: list[Runtime]


def speed_ratio(race: Race, result: Result) -> float | None:
    """Above 1, the result is faster than the fastest peer."""
    peer = race.fastest_peer
    return peer.median_s / result.median_s if peer and not result.failure else None


def share_of_peak(race: Race, result: Result, peak: Peak) -> float:
    return race.flops / result.median_s / (peak.gflops * 1e9)


def outcome(result: Result) -> str:
    return "cannot convert it" if result.refused else "failed"


def duration(seconds: float) -> str:
    scale, unit = (1e6, "us") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    value = seconds * scale
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def header(setting: Setting) -> str:
    lines = [f"Processor: {setting.processor}", ""]
    lines += [
        f"- FMA peak, threads={threads}: {peak.gflops:.0f} GFLOP/s ({peak.vector_bits}-bit vectors)"
        for threads, peak in setting.peaks.items()
    ]
    if is_capped():
        lines.append("- Capped to AVX2, but for ONNX Runtime, which has no such setting")
    lines.append(f"- {setting.schedule.rounds} rounds of {setting.schedule.seconds} s")
    for runtime in setting.runtimes:
        versions = ", ".join(f"{name} {number}" for name, number in _versions(runtime).items())
        lines.append(f"- {runtime.name} ({versions}): {runtime.settings}")
    return "\n".join(lines)


def table(race: Race, peak: Peak) -> str:
    case = race.case
    title = f"### {case.workload}, batch={case.batch}, threads={case.threads}"
    columns = ["runtime", "median", "spread", "speed vs fastest peer", "of FMA peak", "error"]
    columns += ["first result (cold)", "peak MB compiling", "peak MB serving"]
    rows = [_cells(race, result, peak) for result in race.results]
    lines = [f"{title}: {race.flops / 1e9:.3g} GFLOP", "", *markdown(columns, rows)]
    if any(result.recorded_earlier and not result.failure for result in race.results):
        lines += ["", r"\* Recorded when the cache was filled; `--cold` measures it again."]
    for result in race.results:
        if result.failure:
            lines += ["", f"{result.runtime} {outcome(result)}: {result.failure}"]
    return "\n".join(lines)


def start_up_table(starts: Starts) -> str:
    def cells(start: Start) -> list[str]:
        if start.failure:
            return [start.name, "failed"]
        share = starts.share_of_fastest_peer(start)
        return [
            start.name,
            duration(start.median_s),
            f"{share:.2f}x" if share else "",
            f"{start.peak_mb:.0f}",
            f"{start.peak_mb / start.needed_mb:.2f}x" if start.needed_mb else "",
        ]

    case = starts.case
    columns = ["runtime", "start to first result", "time vs fastest peer"]
    columns += ["peak MB", "of weights and arena"]
    lines = [f"### {case.workload}, batch={case.batch}, threads={case.threads}: start-up", ""]
    lines += markdown(columns, list(map(cells, starts.results)))
    for start in starts.results:
        if start.failure:
            lines += ["", f"{start.name} failed: {start.failure}"]
    return "\n".join(lines)


def as_json(setting: Setting, races: list[Race], starts: Sequence[Starts] = ()) -> dict[str, Any]:
    def figures(race: Race, result: Result) -> dict[str, Any]:
        if result.failure:
            return {"runtime": result.runtime, "failure": result.failure, "refused": result.refused}
        if not result.round_medians_s:
            return asdict(result)
        return asdict(result) | {
            "median_s": result.median_s,
            "spread": result.spread,
            "speed_ratio": speed_ratio(race, result),
            "share_of_peak": share_of_peak(race, result, setting.peaks[race.case.threads]),
        }

    return {
        "processor": setting.processor,
        "capped_to_avx2": is_capped(),
        "peaks": [{"threads": threads} | asdict(peak) for threads, peak in setting.peaks.items()],
        "schedule": asdict(setting.schedule),
        "runtimes": {
            runtime.name: {"versions": _versions(runtime), "settings": runtime.settings}
            for runtime in setting.runtimes
        },
        "cases": [
            asdict(race.case)
            | {"flops": race.flops, "results": [figures(race, result) for result in race.results]}
            for race in races
        ],
        "start_up": [
            asdict(each.case) | {"results": list(map(asdict, each.results))} for each in starts
        ],
    }


def _versions(runtime: Runtime) -> dict[str, str]:
    return cache.versions(runtime.packages or ["torch"])


def _ratio(race: Race, result: Result) -> str:
    ratio = speed_ratio(race, result)
    return "" if ratio is None else f"{ratio:.2f}x"


def _cells(race: Race, result: Result, peak: Peak) -> list[str]:
    if result.failure:
        return [result.runtime, outcome(result)]
    mark = r" \*" if result.recorded_earlier else ""
    return [
        result.runtime,
        duration(result.median_s),
        f"{result.spread:.1%}",
        _ratio(race, result),
        f"{share_of_peak(race, result, peak):.0%}",
        f"{result.error:.0e}",
        duration(result.first_result_s) + mark if result.first_result_s else "",
        f"{result.compile_peak_mb:.0f}{mark}" if result.compile_peak_mb else "",
        f"{result.serving_peak_mb:.0f}",
    ]


def markdown(columns: list[str], rows: list[list[str]]) -> list[str]:
    """Padded, so that it also reads well in a terminal."""
    rows = [row + [""] * (len(columns) - len(row)) for row in rows]
    widths = [max(map(len, cells)) for cells in zip(columns, *rows, strict=True)]
    rule = ["-" * width for width in widths]
    return ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in (columns, rule, *rows)]

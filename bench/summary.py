"""Tables with a row for each case, which set Fusee against the best of its peers."""

from collections import defaultdict
from statistics import geometric_mean

from bench import catalogue
from bench.race import Race, Result
from bench.report import duration, markdown, outcome, speed_ratio
from bench.runtimes import Inductor, OpenVino


def speed(races: list[Race]) -> str:
    rows = []
    ratios = defaultdict(list)
    for race in races:
        ours, peer, case = race.fusee, race.fastest_peer, race.case
        ratio = speed_ratio(race, ours) if ours else None
        if ratio:
            ratios[catalogue.group_of(case.workload), case.batch, case.threads].append(ratio)
        rows.append(
            [
                *_label(race),
                "" if not ours else "failed" if ours.failure else duration(ours.median_s),
                f"{duration(peer.median_s)} ({peer.runtime})" if peer else "",
                f"{ratio:.2f}x" if ratio else "",
                _failures(race),
            ]
        )
    for (group, batch, threads), each in ratios.items():
        title = f"geometric mean of {len(each)} {group}"
        rows.append([title, str(batch), str(threads), "", "", f"{geometric_mean(each):.2f}x"])
    return _table("Speed", ["fusee", "fastest peer", "speed", "notes"], rows)


def first_results(races: list[Race]) -> str:
    """From the module to the first output, with nothing cached."""

    def cells(race: Race, name: str) -> list[str]:
        peer = next((result for result in race.results if result.runtime == name), None)
        if not peer or peer.failure:
            return ["", ""]
        time = duration(peer.first_result_s) + (r" \*" if peer.recorded_earlier else "")
        ours = race.fusee and race.fusee.first_result_s
        return [time, f"{peer.first_result_s / ours:.1f}x" if ours else ""]

    rows = [
        [
            *_label(race),
            duration(race.fusee.first_result_s) if race.fusee and not race.fusee.failure else "",
            *cells(race, Inductor.name),
            *cells(race, OpenVino.name),
            _failures(race),
        ]
        for race in races
    ]
    columns = ["fusee", Inductor.name, "sooner", OpenVino.name, "sooner", "notes"]
    return _table("From the module to the first result", columns, rows)


def memory(races: list[Race]) -> str:
    """The whole process, from before the model is loaded to the last round."""

    def peak(result: Result) -> float:
        return max(result.loading_peak_mb, result.serving_peak_mb)

    rows = []
    for race in races:
        ours = race.fusee
        others = [result for result in race.results if result is not ours]
        peers = [result for result in others if result.is_peer and not result.failure]
        if ours and not ours.failure and peers:
            leanest = min(peers, key=peak)
            theirs = f"{peak(leanest):.0f} ({leanest.runtime})"
            share = peak(ours) / peak(leanest)
            rows.append([*_label(race), f"{peak(ours):.0f}", theirs, f"{share:.2f}x"])
    return _table("Peak MB of a loaded model", ["fusee", "leanest peer", "share"], rows)


def _label(race: Race) -> list[str]:
    return [race.case.workload, str(race.case.batch), str(race.case.threads)]


def _failures(race: Race) -> str:
    return ", ".join(f"{each.runtime} {outcome(each)}" for each in race.results if each.failure)


def _table(title: str, columns: list[str], rows: list[list[str]]) -> str:
    lines = markdown(["workload", "batch", "threads", *columns], rows)
    return "\n".join([f"### {title}", "", *lines])

"""Draws Fusee's speed over the fastest peer's, from the files that `--json` wrote, as SVG."""

import argparse
import json
import math
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

WIDTH, LEFT, RIGHT, TOP, ROW = 720, 210, 170, 56, 22
STYLE = (
    "text { font: 13px sans-serif; fill: #24292f } .note { fill: #656d76 } "
    ".title { font-weight: bold } line { stroke: #d0d7de } .even { stroke: #24292f }"
)

Bar = tuple[str, float, str]  # The case, the ratio and the fastest peer.


def bars(figures: dict[str, Any]) -> Iterator[Bar]:
    threads = max(peak["threads"] for peak in figures["peaks"])
    for case in figures["cases"]:
        raced = [each for each in case["results"] if "median_s" in each and each["is_peer"]]
        timed = {each["runtime"]: each for each in raced}
        ours = timed.pop("fusee", None)
        if ours and timed:
            label = case["workload"]
            label += f", batch {case['batch']}" if case["batch"] > 1 else ""
            label += f", threads={case['threads']}" if case["threads"] != threads else ""
            yield label, ours["speed_ratio"], min(timed, key=lambda name: timed[name]["median_s"])


def draw(rows: list[Bar], note: str) -> str:
    largest = math.ceil(2 * max(1, *(ratio for _, ratio, _ in rows))) / 2
    scale = (WIDTH - LEFT - RIGHT) / largest
    bottom = TOP + ROW * len(rows)

    def text(x: float, y: float, words: str, kind: str = "", anchor: str = "start") -> str:
        place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
        return f'<text {place} class="{kind}">{escape(words)}</text>'

    def rule(ratio: float, kind: str = "") -> str:
        x = LEFT + ratio * scale
        return f'<line x1="{x:.0f}" x2="{x:.0f}" y1="{TOP - 4}" y2="{bottom}" class="{kind}"/>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 28}">',
        f"<style>{STYLE}</style>",
        '<rect width="100%" height="100%" fill="white"/>',
        text(12, 22, "Fusee's speed over the fastest peer's", "title"),
        text(12, 40, note, "note"),
    ]
    for whole in range(int(largest) + 1):
        parts += [
            rule(whole),
            text(LEFT + whole * scale, bottom + 16, f"{whole}x", "note", "middle"),
        ]
    for index, (label, ratio, peer) in enumerate(rows):
        y, length = TOP + index * ROW, ratio * scale
        colour = "#2f6fba" if ratio >= 1 else "#c4513d"
        parts += [
            text(LEFT - 8, y + 13, label, anchor="end"),
            f'<rect x="{LEFT}" y="{y}" width="{length:.1f}" height="{ROW - 6}" fill="{colour}"/>',
            text(LEFT + max(length, scale) + 6, y + 13, f"{ratio:.2f}x"),
            text(WIDTH - 12, y + 13, peer.partition("-")[0], "note", "end"),
        ]
    return "\n".join([*parts, rule(1, "even"), "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="JSON")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="SVG")
    options = parser.parse_args()
    runs = [json.loads(file.read_text()) for file in options.files]
    rows = [bar for figures in runs for bar in bars(figures)]
    if not rows:
        parser.error("the files time Fusee beside no peer")
    processors = ", ".join(dict.fromkeys(figures["processor"] for figures in runs))
    options.output.write_text(draw(rows, f"float32, on {processors}"))


if __name__ == "__main__":
    main()

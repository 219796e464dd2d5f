"""Times prefill and decode of a Llama beside llama.cpp and OpenVINO, in interleaved rounds."""

import argparse
import functools
import shutil
import statistics
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers

from bench import cache, machine
from bench.generation import with_fusee, with_llama_cpp, with_openvino
from bench.generation.trial import Runner, Trial

_TEXT = (
    "A fusee is a cone-shaped pulley in an old clock or watch. A chain winds from it onto the "
    "barrel of the mainspring. As the spring runs down and pulls less, the chain reaches a wider "
    "part of the cone, so the wheels are driven with the same force from morning to night. "
)
# A runtime that picks float32's token less often than this is not running the same model.
_LEAST_AGREEMENT = 0.5
# For the last runtime's threads to stop spinning.
_PAUSE_SECONDS = 0.05
_PHASES = ("prefill", "decode")
# How many times slower than the best peer another has to be, in both phases, to run only once.
_FAR = 2


@dataclass
class Entrant:
    runtime: str
    setting: str
    run: Runner
    trials: list[Trial] = field(default_factory=list)

    def seconds(self, phase: str) -> list[float]:
        return [getattr(trial, f"{phase}_seconds") for trial in self.trials]

    def median(self, phase: str) -> float:
        return statistics.median(self.seconds(phase))


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.generation", description=__doc__)
    found = shutil.which("llama-quantize")
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Llama's name or folder")
    add("--bits", type=int, nargs="+", choices=[32, 16, 8, 4], default=[16, 8, 4])
    add("--prompt", type=int, default=128, help="tokens of prefill")
    add("--new", type=int, default=64, help="tokens of decoding")
    add("--rounds", type=int, default=7)
    add("--threads", type=int, default=machine.physical_cores())
    add(
        "--llama-cpp",
        type=Path,
        metavar="PREFIX",
        default=found and Path(found).resolve().parent.parent,
        help="where llama.cpp is installed, with its headers",
    )
    return parser.parse_args()


def _entrants(model: Any, bits: int, arguments: argparse.Namespace) -> list[Entrant]:
    folder = cache.root() / "generation" / arguments.model.replace("/", "--")
    folder.mkdir(parents=True, exist_ok=True)
    common = (model, bits, arguments.threads)
    runtimes = {
        "Fusee": with_fusee.runners(*common),
        "OpenVINO": with_openvino.runners(*common, folder),
    }
    if prefix := arguments.llama_cpp:
        runtimes["llama.cpp"] = with_llama_cpp.runners(*common, folder, prefix.resolve())
    return [Entrant(name, *each) for name, found in runtimes.items() for each in found.items()]


def _race(entrants: list[Entrant], prompt: list[int], count: int, rounds: int) -> list[Entrant]:
    """A first round finds each runtime's best settings. A peer that is far behind stops there."""
    for entrant in entrants:
        entrant.run(prompt[:4], 2)
        entrant.trials = [entrant.run(prompt, count)]
    best = [
        min((e for e in entrants if e.runtime == runtime), key=lambda e: e.median(phase))
        for runtime in {entrant.runtime for entrant in entrants}
        for phase in _PHASES
    ]
    entrants = [entrant for entrant in entrants if entrant in best]
    bars = {phase: _FAR * min(peer.median(phase) for peer in entrants[1:]) for phase in _PHASES}
    near = [peer for peer in entrants[1:] if any(peer.median(p) < bars[p] for p in _PHASES)]
    racing = [entrants[0], *near]
    for entrant in racing:
        entrant.trials = []
    for at in range(rounds):
        first = at % len(racing)
        for entrant in racing[first:] + racing[:first]:
            time.sleep(_PAUSE_SECONDS)
            entrant.trials.append(entrant.run(prompt, count))
    return entrants


@functools.cache
def _agreement(model: Any, prompt: tuple[int, ...], tokens: tuple[int, ...]) -> float:
    """How many of the tokens float32 would have picked too, after the same earlier ones."""
    with torch.no_grad():
        logits = model(torch.tensor([prompt + tokens[:-1]]), logits_to_keep=len(tokens)).logits
    return float((logits[0].argmax(-1) == torch.tensor(tokens)).float().mean())


def _bytes_of_a_token(model: Any, bits: int, positions: float) -> float:
    """The weights without their scales, and the float32 cache."""
    config = model.config
    cached = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim
    return float(model.num_parameters() * bits / 8 + 4 * cached * positions)


def _report(model: Any, entrants: list[Entrant], prompt: list[int], new: int) -> None:
    print("| runtime | setting | prefill, tokens/s | decode, tokens/s | as in float32 | rounds |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    for entrant in entrants:
        agreement = _agreement(model, tuple(prompt), tuple(entrant.trials[0].tokens))
        speeds = len(prompt) / entrant.median("prefill"), new / entrant.median("decode")
        cells = [entrant.runtime, entrant.setting, *(f"{speed:.0f}" for speed in speeds)]
        print(f"| {' | '.join(cells)} | {agreement:.0%} | {len(entrant.trials)} |")
        if agreement < _LEAST_AGREEMENT:
            sys.exit(f"{entrant.runtime} gives the wrong tokens, so its times mean nothing.")
    print()
    ours, *peers = entrants
    peers = [peer for peer in peers if len(peer.trials) == len(ours.trials)]
    for phase in _PHASES:
        peer = min(peers, key=lambda entrant: entrant.median(phase))
        ratios = [a / b for a, b in zip(peer.seconds(phase), ours.seconds(phase), strict=True)]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{phase}: {statistics.median(ratios):.2f}x {peer.runtime} ({spread} by round)")


def main() -> None:
    arguments = _arguments()
    transformers.logging.disable_progress_bar()
    model = transformers.LlamaForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    words = transformers.AutoTokenizer.from_pretrained(arguments.model)(_TEXT).input_ids
    prompt, new = (words * arguments.prompt)[: arguments.prompt], arguments.new
    print(f"{arguments.model} on {machine.processor_name()}, {arguments.threads} threads")
    print(f"{len(prompt)} tokens of prefill and {new} of decoding, {arguments.rounds} rounds")
    if arguments.llama_cpp is None:
        print("llama.cpp is left out: it is not on the PATH, and --llama-cpp is not given.")
    for bits in arguments.bits:
        entrants = _race(_entrants(model, bits, arguments), prompt, new + 1, arguments.rounds)
        bandwidth = machine.measure_bandwidth(arguments.threads)
        print(f"\n## {bits} bits\n")
        _report(model, entrants, prompt, new)
        read = _bytes_of_a_token(model, bits, len(prompt) + new / 2) * new / 1e9
        speed = read / entrants[0].median("decode")
        print(f"decode reads {speed:.1f} GB/s, {speed / bandwidth:.0%} of {bandwidth:.1f} GB/s")


if __name__ == "__main__":
    main()

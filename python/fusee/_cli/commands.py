"""The commands and their options."""

import json
import math
import time
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import fusee
from fusee import _core
from fusee._cli import array_files, destinations, figures, generate, inputs, sources
from fusee._progress import progress

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

File = Annotated[Path, typer.Argument(metavar="MODEL", help="A .fusee file.")]
Inputs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[INPUT]...",
        help="[NAME=]VALUE: an .npy, .npz or safetensors file, a number, or (but for run) a type"
        " such as 'float32[1,3,224,224]'.",
    ),
]
Device = Annotated[str, typer.Option("--device", metavar="NAME", help="Where to run.")]
Threads = Annotated[
    int | None, typer.Option("--threads", metavar="N", help="Default: the physical cores.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


@app.callback(invoke_without_command=True)
def fusee_itself(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    cmake_dir: Annotated[
        bool, typer.Option("--cmake-dir", help="Print the folder for CMake's fusee_DIR.")
    ] = False,
) -> None:
    """Compile PyTorch models to .fusee files, and run, inspect and time them."""
    if version:
        print(f"fusee {metadata.version('fusee')}")
    elif cmake_dir:
        folder = Path(_core.__file__).parent / "lib/cmake/fusee"
        if not folder.is_dir():
            raise fusee.Error("This build has no CMake package: use a wheel, or cmake --install.")
        print(folder)
    elif context.invoked_subcommand is None:
        print(context.get_help())
    else:
        return
    raise typer.Exit


@app.command("compile")
def compile_command(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE", help="A .pt2 or TorchScript file, or a Hugging Face name or folder."
        ),
    ],
    example: Inputs = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: SOURCE's name, as .fusee."),
    ] = None,
    dynamic: Annotated[
        bool, typer.Option("--dynamic", help="Accept other sizes than the example's.")
    ] = False,
    keep: Annotated[
        list[str] | None,
        typer.Option("--keep", metavar="KEY", help="Keep only this result. May be repeated."),
    ] = None,
    precision: Annotated[
        str | None,
        typer.Option(
            "--precision", metavar="NAME", help="int16, bfloat16, float16, int8, int4 or auto."
        ),
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(
            "--tolerance",
            metavar="ERROR",
            help="Choose each layer's precision to keep the results within this.",
        ),
    ] = None,
    calibration: Annotated[
        list[Path] | None,
        typer.Option(
            "--calibration", metavar="FILE", help="One batch of typical inputs. May be repeated."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Compile a model, for example inputs, to a .fusee file."""
    origin = Path(source).resolve()
    output = output or Path(f"{origin.stem if origin.is_file() else origin.name}.fusee")
    destinations.check(output, Path(source), *inputs.paths_in(example or []), *(calibration or []))
    with progress(f"Compiling {source}"):
        model = sources.compile_source(
            source,
            example or [],
            dynamic=dynamic,
            keep=keep or [],
            precision=precision,
            tolerance=tolerance,
            calibration=calibration or [],
        )
    with progress(f"Writing {output}"):
        model.save(output)
    _print_description(output, model, as_json)
    # The file does not hold the measurement, which follows the device and the threads.
    if not as_json and (tolerance or precision not in (None, "exact")):
        print(*model.explain().partition("\n\n")[0].splitlines()[2:], sep="\n")


@app.command()
def run(
    file: File,
    words: Inputs = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="An .npy, .npz or .safetensors file."),
    ] = None,
    device: Device = "cpu",
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Run a model once, and print or save its results."""
    model = _load(file, device, threads)
    arguments, results, _ = _core.ports(model)
    if output:
        destinations.check(output, file, *inputs.paths_in(words or []))
        array_files.check_destination(output, len(results))
    arrays = inputs.for_model(arguments, words or [], make_up=False)
    with progress("Running"):
        values = _core.run_flat(model, arrays)
    named = {port["name"]: value for port, value in zip(results, values, strict=True)}
    if output:
        array_files.write(output, named)
    entries = []
    for name, array in named.items():
        entries.append({"name": name, "dtype": array.dtype.name, "shape": list(array.shape)})
        if not as_json:
            print(_port_line(entries[-1]))
        if not output and as_json:
            entries[-1]["values"] = figures.for_json(array.tolist())
        elif not output:
            print(np.array2string(array, threshold=100))
    if as_json:
        _print_json({"outputs": entries})


@app.command()
def inspect(
    file: File,
    steps: Annotated[
        bool, typer.Option("--steps", help="Also show conditions, steps, kernels and memory.")
    ] = False,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Verify a file, and show its inputs, results and state."""
    _print_description(file, _load(file, device, None), as_json, steps)


@app.command()
def bench(
    file: File,
    words: Inputs = None,
    seconds: Annotated[
        float, typer.Option("--seconds", metavar="S", help="How long to go on calling.")
    ] = 2,
    device: Device = "cpu",
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Time a model's loading and its calls."""
    if not 0 < seconds < math.inf:
        raise fusee.InputError(f"--seconds must be a positive number, not {seconds}.")
    start = time.perf_counter()
    model = _load(file, device, threads)
    report = {"threads": _core.threads_of(model), "load_s": time.perf_counter() - start}
    arrays = inputs.for_model(_core.ports(model)[0], words or [], make_up=True)
    with progress("Timing"):
        report |= figures.time_calls(lambda: _core.run_flat(model, arrays), seconds)
    if as_json:
        _print_json(report)
        return
    for key, value in report.items():
        shown = figures.duration(value) if key.endswith("_s") else value
        print(f"{key.removesuffix('_s').replace('_', ' '):<12}{shown}")


@app.command()
def profile(
    file: File,
    words: Inputs = None,
    trace: Annotated[
        Path | None, typer.Option("--trace", metavar="FILE", help="Write a trace for Perfetto.")
    ] = None,
    device: Device = "cpu",
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Time each step of a model."""
    if trace:
        destinations.check(trace, file, *inputs.paths_in(words or []))
    model = _load(file, device, threads)
    arrays = inputs.for_model(_core.ports(model)[0], words or [], make_up=True)
    with progress("Profiling"):
        table, report = _core.profile_flat(model, arrays)
    if trace:
        content = json.dumps(figures.trace(report["steps"])).encode()
        destinations.replace(trace, lambda written: written.write(content))
    if as_json:
        _print_json(report)
    else:
        print(f"Wrote {trace}. Open it in Perfetto." if trace else table.rstrip())


app.command()(generate.generate)


def _load(file: Path, device: str, threads: int | None) -> fusee.Model:
    with progress(f"Loading {file}"):
        return fusee.load(file, device=device, threads=threads)


def _port_line(port: inputs.Port) -> str:
    name = port["name"] if port["name"].isprintable() else repr(port["name"])
    return f"{name}: {port['dtype']}[{', '.join(map(str, port['shape']))}]"


def _print_json(report: dict[str, Any]) -> None:
    print(json.dumps(report))


def _print_description(file: Path, model: fusee.Model, as_json: bool, steps: bool = False) -> None:
    groups = {
        title: [{key: port[key] for key in ("name", "dtype", "shape")} for port in ports]
        for title, ports in zip(("inputs", "outputs", "state"), _core.ports(model), strict=True)
    }
    size = file.stat().st_size
    if as_json:
        explanation = {"steps": model.explain()} if steps else {}
        _print_json({"file": str(file), "bytes": size} | groups | explanation)
        return
    print(f"{file}: {size:,} bytes")
    for title, ports in groups.items():
        if ports:
            print(title, *map(_port_line, ports), sep="\n  ")
    if steps:
        print(f"\n{model.explain().rstrip()}")

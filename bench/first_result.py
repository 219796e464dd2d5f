"""The process whose start is timed: `python -m bench.first_result RUNTIME FOLDER ...`.

It imports as little as it can, since everything here counts against every runtime.
"""

import json
import sys
import time
from pathlib import Path

from bench.case import Reference
from bench.memory import peak_memory
from bench.runtimes import RUNTIMES, Exporting


def main(name: str, folder: str, reference_folder: str, threads: str, cache: str) -> None:
    runtime = RUNTIMES[name]
    assert isinstance(runtime, Exporting)
    reference = Reference.load(Path(reference_folder))
    own = peak_memory()
    call = runtime.open(
        reference.inputs, Path(folder), int(threads), Path(cache) if cache else None
    )
    output = call()
    figures = {"time": time.monotonic(), "peak_mb": peak_memory() - own}
    reference.check(output)
    if "torch" in sys.modules:
        raise RuntimeError("it imported PyTorch")
    print(json.dumps(figures | {"needed_mb": runtime.needed_mb()}))


if __name__ == "__main__":
    main(*sys.argv[1:])

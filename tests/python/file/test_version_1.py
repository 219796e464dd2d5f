"""Files that an earlier release wrote. If this fails, mend the reader and not the files."""

from pathlib import Path

import numpy as np
import pytest

import fusee

FOLDER = Path(__file__).parents[2] / "data/format-1"


def leaves(value):
    if not isinstance(value, dict | list | tuple):
        return [value]
    items = value.values() if isinstance(value, dict) else value
    return [leaf for item in items for leaf in leaves(item)]


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.npz")))
def test_a_committed_file_gives_its_recorded_results(name, device):
    model = fusee.load(FOLDER / f"{name}.fusee", device=device)
    recorded = dict(np.load(FOLDER / f"{name}.npz"))

    def arrays(call, kind):
        return [array for key, array in recorded.items() if key.startswith(f"{call}.{kind}.")]

    for call in sorted({key.split(".")[0] for key in recorded}):
        results = leaves(model(*(a.item() if a.ndim == 0 else a for a in arrays(call, "in"))))
        for result, expected in zip(results, arrays(call, "out"), strict=True):
            np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5, strict=True)

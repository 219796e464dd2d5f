"""A model as a step of a Ray Data pipeline."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from fusee import _core
from fusee._conversion import Array
from fusee._core import InputError
from fusee._options import precision_name
from fusee.ray._ports import Outputs, Port, Ports, names_in, why_not_rows
from fusee.ray._weights import Shared, Source, described, open_here, share


class Predictor:
    """Runs a model on batches of columns. Give `Predictor.using(model)` to `map_batches`.

    Args:
        model: A `Model`, or the path of a file that this process can read.
        inputs: For an input of the model, its column, if that has another name.
        constants: For an input that is no column, its value in every call.
        outputs: The results that become columns, or a dict from a column's name to its result.
            By default, all.
        keep: The columns to pass on beside the results.
        pad: Fills a short batch for a model of fixed batch size with copies of its last row.
            That is right only if the model treats rows independently.
        allow_nan: Lets NaN in. Ray turns nulls into NaN, so by default it is an error.
        precision: As for `fusee.load`. By default, the model's own.

    Attributes:
        model: The model, with the threads and device that Ray assigned to this worker.
    """

    def __init__(
        self,
        model: Source | Shared,
        *,
        inputs: Mapping[str, str] | None = None,
        constants: Mapping[str, Any] | None = None,
        outputs: Outputs = None,
        keep: Iterable[str] = (),
        pad: bool = False,
        allow_nan: bool = False,
        precision: str | None = None,
    ) -> None:
        self.model = open_here(model, precision)
        self._ports = ports = Ports.of(self.model)
        self._renamed, self._keep = dict(inputs or {}), names_in(keep)
        self._pad, self._allow_nan = pad, allow_nan
        self._chosen = ports.chosen(outputs)
        constants = constants or {}
        ports.check_inputs([*self._renamed, *constants])
        if both := [name for name in self._renamed if name in constants]:
            raise InputError(f"{both[0]} is in both `inputs` and `constants`.")
        if both := [name for name in self._keep if name in self._chosen]:
            raise InputError(f"{both[0]} is a kept column and a result. Rename it in `outputs`.")

        self._constants: dict[str, Array] = {}
        self._defaulted: list[str] = []
        for port in ports.inputs:
            if port.name in constants:
                self._constants[port.name] = port.array(constants[port.name], port.name)
            elif port.default is not None and port.name not in self._renamed:
                self._constants[port.name] = port.array(port.default, port.name)
                self._defaulted.append(port.name)
        self._by_row = [port for port in ports.inputs if port.name not in self._constants]
        if not self._by_row:
            raise InputError("No input of the model is left to come from a column.")
        if why := why_not_rows(self._by_row, [ports.results[at] for at in self._chosen.values()]):
            raise InputError(
                f"{why} Give an input without rows in `constants`, and leave a result without "
                "rows out of `outputs`."
            )
        sizes = (port.shape[0] for port in self._by_row)
        self._fixed_rows = next((size for size in sizes if isinstance(size, int)), None)

    @classmethod
    def using(cls, model: Source, /, *args: Any, **options: Any) -> type[Self]:
        """Puts the model in Ray's object store, and gives a class for `map_batches`.

        A path is read here, so the nodes need no shared disk. Each worker calls the constructor
        once, with the model and the other arguments.
        """
        local = described(model)
        Ports.of(local)
        # A subclass's own constructor may need what only a worker has.
        if cls.__init__ is Predictor.__init__:
            if options.get("precision") is not None:
                precision_name(options["precision"])
            others = {name: value for name, value in options.items() if name != "precision"}
            Predictor(local, *args, **others)
        shared = share(model)

        def construct(self: Self) -> None:
            cls.__init__(self, shared, *args, **options)

        return type(cls.__name__, (cls,), {"__init__": construct})

    def prepare(self, batch: Mapping[str, Any]) -> Mapping[str, Any]:
        """The columns that the model reads. Override it to tokenise or decode; keep the rows."""
        return batch

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """The kept columns and the results, each with a row for each of the batch's."""
        if not isinstance(batch, Mapping):
            raise InputError(f"The batch is a {type(batch).__name__}. Use batch_format='numpy'.")
        kept = {name: _column(batch, name) for name in self._keep}
        columns = self.prepare(batch)
        if unused := [name for name in self._defaulted if name in columns]:
            raise InputError(
                f"The model takes one {unused[0]} for a whole batch, so it cannot be a column. "
                "Give it in `constants`."
            )
        arrays = {port.name: self._read(port, columns) for port in self._by_row}
        lengths = {name: len(each) for name, each in (*kept.items(), *arrays.items())}
        if len({len(each) for each in (*kept.values(), *arrays.values())}) > 1:
            raise InputError(f"The columns have different numbers of rows: {lengths}.")
        rows = lengths[self._by_row[0].name]
        if self._fixed_rows and rows and self._fixed_rows != rows:
            return kept | self._run_in_parts(arrays, rows, self._fixed_rows)
        return kept | self._run(arrays, rows)

    def _read(self, port: Port, columns: Mapping[str, Any]) -> Array:
        name = self._renamed.get(port.name, port.name)
        array = port.array(_column(columns, name), f"The column {name}")
        if not self._allow_nan and array.dtype.kind in "fc" and np.isnan(array).any():
            raise InputError(
                f"The column {name} holds a null or a NaN, which Ray hands over alike. "
                "Fill or drop those rows, or pass allow_nan=True."
            )
        return array

    def _run_in_parts(self, arrays: dict[str, Array], rows: int, size: int) -> dict[str, Array]:
        if rows % size and not self._pad:
            raise InputError(
                f"A batch has {rows} rows, but the model was compiled for {size} at a time. "
                "Compile with dynamic=True, or if its rows are independent, pass pad=True."
            )
        parts = []
        for start in range(0, rows, size):
            taken = np.minimum(np.arange(start, start + size), rows - 1)
            parts.append(self._run({name: each[taken] for name, each in arrays.items()}, size))
        return {name: np.concatenate([part[name] for part in parts])[:rows] for name in parts[0]}

    def _run(self, arrays: dict[str, Array], rows: int) -> dict[str, Array]:
        given = arrays | {name: each.copy() for name, each in self._constants.items()}
        results = _core.run_flat(self.model, tuple(given[port.name] for port in self._ports.inputs))
        columns = {name: results[at] for name, at in self._chosen.items()}
        for name, column in columns.items():
            if column.shape[:1] != (rows,):
                raise InputError(
                    f"The result {name} has shape {column.shape} for a batch of {rows} rows. "
                    "Leave it out of `outputs`."
                )
        return columns


def _column(columns: Mapping[str, Any], name: str) -> Any:
    if name not in columns:
        raise InputError(f"There is no column {name!r}. The batch has {', '.join(columns)}.")
    return columns[name]

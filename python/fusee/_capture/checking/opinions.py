"""Other runs of eager that are as right as the plain one. They show how far a right result may lie.

One computes in float64, which tells how much the model magnifies rounding. The others nudge each
operator's arguments by a few roundings, which also finds near ties. All of them follow what PyTorch
leaves open: random numbers, the order of ties, and the signs of eigenvectors.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from fusee import _torch_private as private
from fusee._capture.checking.calls import Call
from fusee._capture.checking.eager import Eager, Outcome, detached
from fusee._capture.nested import leaves, map_leaves, tensors_in
from fusee._capture.schemas import UNINITIALISED, Arguments, bind, draws, schema_of

# Seeds come in pairs with opposite nudges, of which one crosses whatever boundary is near.
OPINIONS = (0, 1, -1, 2, -2)
_IN_FLOAT64 = 0
_WIDER = {
    **dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64),
    torch.complex64: torch.complex128,
}
# In roundings: of each element, and before a step, such as `floor`, of the tensor's largest.
_NUDGE, _NUDGE_BEFORE_A_STEP = 8, 160
_STEPS = {
    *("floor", "ceil", "round", "trunc", "frac", "sign", "sgn", "remainder", "fmod", "angle"),
    *("floor_divide", "atan2", "heaviside", "threshold", "hardshrink", "histc", "histogram"),
    *("gt", "ge", "lt", "le", "eq", "ne", "isclose", "nonzero", "bucketize", "searchsorted"),
    *("argmax", "argmin", "max", "min", "sort", "topk", "kthvalue", "median", "nanmedian", "mode"),
    *("cummax", "cummin", "_cummax_helper", "_cummin_helper", "_unique2", "unique_consecutive"),
    *("max_pool2d_with_indices", "max_pool3d_with_indices", "grid_sampler_2d", "grid_sampler_3d"),
}
_ORDERS_TIES = {"sort", "topk", "kthvalue", "median", "nanmedian", "mode"}
# For each factorisation, the positions of the results that are not unique.
_OPEN_RESULTS = {
    "_linalg_eigh": (1,),
    "linalg_eig": (0, 1),
    "_linalg_svd": (0, 2),
    **dict.fromkeys(("linalg_qr", "geqrf", "linalg_lu_factor_ex", "linalg_lu"), (0, 1, 2)),
}
# Where indices repeat, which of their elements is written last is left open.
_WRITES_IN_ANY_ORDER = {"index_put", "index_copy", "put", "scatter", "max_unpool2d", "max_unpool3d"}


def _memory(tensor: torch.Tensor) -> Any:
    return StorageWeakRef(tensor.untyped_storage()) if tensor.layout == torch.strided else None


class _Opinion(private.HiddenFromDynamo, private.DispatchMode):  # type: ignore[misc]
    def __init__(self, seed: int) -> None:
        super().__init__()
        self.is_derived = False
        self._seed = seed
        self._generator = torch.Generator().manual_seed(abs(seed))
        self._twins: dict[Any, torch.Tensor] = {}
        self._open: set[Any] = set()  # The memory of the tensors that hold what is left open.
        self._is_all_open = False

    def is_open(self, value: Any) -> bool:
        return self._is_all_open or (
            torch.is_tensor(value) and _memory(self.read(value)) in self._open
        )

    def read(self, leaf: Any) -> Any:
        """In float64, each narrower tensor has a twin, and their views share memory alike."""
        if self._seed != _IN_FLOAT64:
            return leaf
        if isinstance(leaf, torch.dtype):
            return _WIDER.get(leaf, leaf)
        if not torch.is_tensor(leaf) or leaf.dtype not in _WIDER or leaf.is_nested:
            return leaf
        key = _memory(leaf), leaf.dtype
        if key not in self._twins:
            count = leaf.untyped_storage().nbytes() // leaf.itemsize
            self._twins[key] = leaf.detach().as_strided([count], [1], 0).to(_WIDER[leaf.dtype])
        if key[0] in self._open:
            self._open.add(_memory(self._twins[key]))
        return self._twins[key].as_strided(leaf.shape, leaf.stride(), leaf.storage_offset())

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not isinstance(operator, private.OpOverload):
            return self._control_flow(operator, args, kwargs or {})
        if operator is torch.ops.aten.lift_fresh.default:
            return args[0]
        schema, given = schema_of(operator), bind(operator, args, kwargs or {})
        name, spelt = (
            schema.name.removesuffix("_"),
            (*schema.positional[: len(args)], *(kwargs or ())),
        )
        targets = tensors_in([given[x] for x in schema.written])
        given |= {x: map_leaves(self.read, given[x]) for x in spelt}
        is_open = any(_memory(x) in self._open for x in tensors_in(list(given.values())))
        used = given if operator.is_view else self._nudged(name, given, schema.written)
        result = operator(
            *(used[x] for x in schema.positional[: len(args)]), **{x: used[x] for x in kwargs or ()}
        )
        if name in UNINITIALISED:
            result.zero_()
        for target in targets:  # NumPy may share its memory.
            if (
                twin := self.read(target)
            ) is not target and not target.untyped_storage().resizable():
                target.copy_(twin)
        made = list(leaves(result))
        if is_open and not tensors_in(made) and made != [None]:
            self._is_all_open = True  # Python has it now.
        # A factorisation that has failed says so in its last result.
        is_open |= name.endswith("_ex") and bool(made[-1].any())
        for at, each in enumerate(made):
            if torch.is_tensor(each) and (
                is_open or self._is_left_open(operator, name, given, at, each)
            ):
                self._open.add(_memory(each))
        return result

    def _control_flow(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """Its functions run under this mode. All its results are open if anything in them is."""
        is_open = False

        def within(function: Any) -> Any:
            def call(*given: Any) -> Any:
                nonlocal is_open
                with self:
                    result = function(*given)
                is_open |= any(map(self.is_open, tensors_in(result)))
                return result

            return call

        given = private.pytree.tree_map(lambda x: within(x) if callable(x) else self.read(x), args)
        is_open = any(map(self.is_open, tensors_in(given)))
        result = operator(*given, **kwargs)
        self._open.update(map(_memory, tensors_in(result)) if is_open else ())
        return result

    def _nudged(self, name: str, given: Arguments, written: Sequence[str]) -> Arguments:
        target = given.get("dtype")
        is_cast = isinstance(target, torch.dtype) and not target.is_floating_point
        is_step = name in _STEPS or is_cast or given.get("rounding_mode") is not None

        def nudged(x: Any) -> Any:
            if not torch.is_tensor(x) or not x.is_floating_point() or x.is_nested or not x.numel():
                return x
            noise = (
                torch.rand(x.shape, generator=self._generator, device="cpu").to(x.device) * 2 - 1
            )
            size = x.abs().nan_to_num(0, 0).clamp(max=1e15 if x.itemsize > 2 else 1e4)
            roundings = 1 if x.itemsize <= 2 else _NUDGE_BEFORE_A_STEP if is_step else _NUDGE
            nudge = (
                noise * (size.max() if is_step else size) * (roundings * torch.finfo(x.dtype).eps)
            )
            # Masks, counts and the like hold round numbers, which no arithmetic has rounded.
            is_round = (
                (x * 16 == (x * 16).round()) & (x.abs() < 2**16)
                if x.itemsize > 2
                else x == x.round()
            )
            moved = torch.where(is_round, x, x + nudge.to(x.dtype) * (1 if self._seed > 0 else -1))
            return torch.empty_like(x).copy_(moved) if 0 not in x.stride() else moved

        if self._seed == _IN_FLOAT64 or name in ("clone", "copy", "_unsafe_view"):
            return given
        return {x: each if x in written else map_leaves(nudged, each) for x, each in given.items()}

    def _is_left_open(self, operator: Any, name: str, given: Arguments, at: int, made: Any) -> bool:
        if draws(operator, given) or at in _OPEN_RESULTS.get(name, ()):
            return True
        if name in _ORDERS_TIES:
            is_unordered = given.get("sorted") is False
            return is_unordered or (at == 1 and not given.get("stable") and _has_ties(given))
        if name in ("searchsorted", "bucketize") and given.get("sorter") is None:
            bounds = given["boundaries" if name == "bucketize" else "sorted_sequence"]
            return not bool((bounds.diff() >= 0).all())
        if name == "resize":  # New elements are uninitialised.
            return True
        if name in _WRITES_IN_ANY_ORDER:
            return _repeats_an_index(given)
        source: Any = given.get("self")
        if name == "_to_copy" and source.is_floating_point() and not made.is_floating_point():
            is_exact = made.dtype == torch.bool or made.is_complex()
            return not is_exact and bool(((source.trunc() - made).abs() != 0).any())
        # Elements that were made up may lie outside a function's domain.
        is_float = made.is_floating_point() and not made.is_nested
        return self.is_derived and is_float and bool(made.isnan().any())


def _has_ties(given: Arguments) -> bool:
    x, axis = given["self"], given.get("dim", -1)
    if x.ndim == 0:
        return False
    ordered = x.sort(dim=axis, descending=bool(given.get("largest"))).values
    if "largest" in given:
        ordered = ordered.narrow(axis, 0, min(given["k"] + 1, x.shape[axis]))
    return bool((ordered.diff(dim=axis) == 0).any() or ordered.isnan().any())


def _repeats_an_index(given: Arguments) -> bool:
    if given.get("accumulate") or given.get("reduce") or "value" in given:
        return False
    indices = tensors_in(given.get("index", given.get("indices")))
    if any(each.dtype in (torch.bool, torch.uint8) or not each.numel() for each in indices):
        return False
    if "src" in given:
        return _has_ties({"self": indices[0], "dim": given["dim"]})
    places = torch.stack([each.flatten() for each in torch.broadcast_tensors(*indices)], 1)
    return len(places.unique(dim=0)) < len(places)


@contextmanager
def serving(eager: Eager, calls: Sequence[Call], seed: int) -> Iterator[Any]:
    """As `Eager.serving`. An answer is an outcome and the labels that are open, or else None."""
    mode = _Opinion(seed)
    with eager.model() as model:

        def answer(at: int) -> tuple[Outcome, set[str]] | None:
            leaves, mode.is_derived = (
                calls[at].arguments(eager.subject.example),
                calls[at].is_derived,
            )
            try:
                with mode:
                    outcome = model(leaves)
            except Exception:  # A nudge may break what the model asserts.
                return None
            open_labels = {label for label, value in outcome.items() if mode.is_open(value)}
            return detached({label: mode.read(x) for label, x in outcome.items()}), open_labels

        yield answer

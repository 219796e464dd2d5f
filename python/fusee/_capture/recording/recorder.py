"""The dispatch mode that turns each operator a model runs into a `Call`.

It sits below autograd, where composite operators such as `linear`, `conv2d` and attention
still arrive whole, and below autocast, whose casts it sees as ordinary calls.
"""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import torch

from fusee import _core
from fusee import _torch_private as private
from fusee._capture import origin
from fusee._capture.nested import leaves, map_leaves
from fusee._capture.operators import decompositions, out_arguments
from fusee._capture.operators.rewrites import REWRITES
from fusee._capture.recording import as_strided, default_dtype, devices
from fusee._capture.recording.calls import Block, Call
from fusee._capture.recording.numpy_memory import NumpyMemory, bytes_of
from fusee._capture.recording.recording import Recording
from fusee._capture.recording.stand_ins import Traced, repointed
from fusee._capture.refusals import DataDependenceError, UncapturableError
from fusee._capture.schemas import Arguments, Builtin, bind, invoke, schema_of
from fusee._capture.shapes import numbers
from fusee._capture.shapes.budget import OverBudgetError
from fusee._capture.shapes.inference import Inference, NotLoweredError
from fusee._capture.shapes.kernels import Kernels
from fusee._capture.shapes.layout import CPU, Layout, Result, Returned, Value, key_of, memory_key
from fusee._capture.shapes.numbers import SYMBOLIC
from fusee._capture.shapes.sizes import Sizes
from fusee._torch_private import pytree

aten = torch.ops.aten
_READS_ELEMENTS = {"item", "_local_scalar_dense", "is_nonzero", "equal", "allclose"}
_ARGUMENT_TYPES = (
    *(Value, bool, int, float, complex, str, type(None), *SYMBOLIC),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)


@dataclass
class Attempt:
    """What all the runs of one try at capturing a model have in common."""

    kernels: Kernels = field(default_factory=Kernels)
    # Operators that are decomposed, because the table refused their use in an earlier try.
    refused: frozenset[str] = frozenset()
    # Whether a script's size such as `int(sqrt(n))` may be left to each call, and whether one was.
    may_leave_sizes_open: bool = True
    has_left_size_open: bool = False
    # Whether a size from elements that never change, as of `(steps == 3).nonzero()`, is computed
    # now, and whether there was one. It is a last resort, as no call may then write those elements.
    folds_constant_sizes: bool = False
    has_constant_sizes: bool = False
    # The keys of weights whose elements are left to each call, as a ring buffer's position must be,
    # and of those that this try took for constants until it saw a write to them.
    state: frozenset[object] = frozenset()
    mistaken_state: frozenset[object] = frozenset()
    # Whether a script does something for which eager's meaning is taken, and not TorchScript's.
    departs_from_script: bool = False


@cache
def _enum_defaults(operator: Any) -> dict[str, Any]:
    """A schema gives the default of a type, layout or memory format as a bare number."""
    meanings = {
        "MemoryFormat": torch.contiguous_format,
        "ScalarType": torch.int64,
        "Layout": torch.strided,
    }
    kinds = {each.name: str(each.real_type) for each in private.schema(operator).arguments}
    return {name: x for name, kind in kinds.items() for word, x in meanings.items() if word in kind}


class Recorder(private.HiddenFromDynamo, private.DispatchMode):  # type: ignore[misc]
    def __init__(
        self, sizes: Sizes, attempt: Attempt, path_of: Callable[[torch.nn.Module | None], str]
    ) -> None:
        super().__init__()
        self.sizes, self.attempt, self.recording = sizes, attempt, Recording(sizes)
        # Set by a caller who knows better than the Python stack which module is running.
        self.module: str | None = None
        self.path_of = path_of
        self.home = CPU  # The GPU of the inputs, if they have one.
        self.numpy_memory = NumpyMemory()
        # What the model's `len` gives for some containers, by their `id`.
        self.lengths: dict[int, Any] = {}
        self._tracks_devices = False  # Until a GPU turns up, there is nothing to work out.
        self._is_as_if_on_host = False
        self._inference = Inference(sizes, attempt.kernels)
        self._weights: dict[object, Value] = {}
        self._decomposing: list[Any] = []
        sizes.on_assumption = self._check

    def add_input(
        self, name: str, layout: Layout, example: Layout | None = None, device: torch.device = CPU
    ) -> Traced:
        value = Value(layout, name=name, is_input=True, example=example, device=device)
        if device != CPU and self.home == CPU:
            self.home, self._tracks_devices = device, True
        self.recording.inputs.append(value)
        return Traced(value, self)

    def value_of(self, tensor: torch.Tensor) -> Value:
        if isinstance(tensor, Traced):
            if tensor._fusee_owner is not self:
                raise UncapturableError("it uses a tensor that it kept from an earlier capture")
            return tensor._fusee_value
        device = tensor.device
        if (
            not devices.is_supported(device)
            or tensor.layout != torch.strided
            or tensor.is_quantized
        ):
            kind = f"{tensor.dtype}, {tensor.layout} on {device}"
            raise UncapturableError(
                f"it uses a weight that is not a plain CPU or CUDA tensor ({kind})"
            )
        if private.dispatch_keys(tensor).has(private.python_key):
            raise UncapturableError(f"it uses a weight of the subclass {type(tensor).__name__}")
        key = memory_key(tensor)
        if key not in self._weights:
            is_state = key in self.attempt.state
            self._weights[key] = Value(
                Layout.of(tensor), weight=tensor, weight_key=key, is_state=is_state, device=device
            )
            self._tracks_devices |= device != CPU
        return self._weights[key]

    def has_read(self, weight: torch.Tensor) -> bool:
        return memory_key(weight) in self._weights

    def elements_of(self, tensor: torch.Tensor) -> torch.Tensor:
        value = self.current_value_of(tensor)
        with private.without_dispatch_modes():
            return self.recording.evaluate(value, self.sizes.current_line())

    def current_value_of(self, tensor: torch.Tensor) -> Value:
        """For a tensor whose elements are about to be read."""
        value = self.value_of(tensor)
        for target, elements in self.numpy_memory.writes_to(value.root):
            with self:
                target.copy_(self._fresh_constant(elements))
        return value

    def add(self, builtin: Builtin, arguments: Arguments, results: list[Value]) -> Call:
        line = self.sizes.current_line()
        call = Call(builtin, arguments, results, self._module_path(), line, gives_symbols=True)
        self.recording.calls.append(call)
        return call

    @contextmanager
    def block(self, loops: bool = False) -> Iterator[Block]:
        """Moves the calls that are recorded meanwhile into a block."""
        recording, block = self.recording, Block()
        start, before_loop = len(recording.calls), recording.before_loop
        place = self.module, self.sizes.line
        recording.before_loop = start if loops else before_loop
        try:
            with self.sizes.assuming_locally():
                yield block
            self.module, self.sizes.line = place
        finally:
            block.calls = recording.calls[start:]
            del recording.calls[start:]
            recording.before_loop = before_loop
            self._inference.forget()

    def number_of(self, value: Value) -> Any:
        """The symbolic number that a 0-d value holds at this point."""
        dtype = value.layout.dtype
        if dtype.is_complex:
            raise UncapturableError("it turns a complex tensor into a Python number")
        if dtype.is_floating_point:
            held = Value(Layout(torch.float64, (), ()))
            self.add(Builtin("number.float"), {"a": value}, [held])
            return numbers.held_float(self.sizes, held, None)
        number = numbers.unknown_integer(self.sizes, *((0, 1) if dtype == torch.bool else ()))
        self.add(Builtin("control.name"), {"a": value, "name": str(number.node.original)}, [])
        return number == 1 if dtype == torch.bool else number

    def _check(self, condition: Any) -> None:
        held = torch.SymBool(numbers.Node(self.sizes, bool, condition))
        self.add(Builtin("control.check"), {"condition": held}, [])

    def _module_path(self) -> str:
        return self.path_of(origin.current_module()) if self.module is None else self.module

    def __torch_dispatch__(
        self, operator: Any, _: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        # A trace function is there for the model's code, and would slow all of this down.
        tracer = sys.gettrace()
        sys.settrace(None)
        try:
            return self._dispatch(operator, args, kwargs or {})
        finally:
            sys.settrace(tracer)

    def _dispatch(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not isinstance(operator, private.OpOverload):
            raise UncapturableError(f"it uses the control-flow operator {operator.__name__}")
        if operator.namespace == "profiler":
            return operator(*args, **kwargs)
        if operator in (aten.lift_fresh.default, aten.lift_fresh_copy.default):
            return self._lifted(args[0], shares_memory=operator is aten.lift_fresh.default)
        given, schema = bind(operator, args, kwargs), schema_of(operator)
        spelt = (*schema.positional[: len(args)], *kwargs)
        for name, meaning in _enum_defaults(operator).items():
            if type(given[name]) is int:
                given[name] = meaning
        if operator is aten.as_strided.default:
            return self._lowered_or_decomposed(
                operator, as_strided.on_whole_memory(self, given), spelt
            )
        if schema.name in _READS_ELEMENTS:
            return self._read_elements(operator, given)
        if torch.Tag.inplace_view in operator.tags:
            return self._change_view(operator, given)
        if plain := out_arguments.plain_overload(operator):
            outs = [given[name] for name in out_arguments.names(operator)]
            with self:
                results = out_arguments.compute(plain, given, outs)
            written = tuple(map(self._write_out, outs, results))
            return written if len(written) > 1 else written[0]
        if rewrite := REWRITES.get(operator.__name__ if operator.namespace == "aten" else ""):
            result = self._as_if_on_host(operator, given, rewrite, (operator, given), {})
            if result is not NotImplemented:
                return result
        return self._lowered_or_decomposed(operator, given, spelt)

    def _lowered_or_decomposed(
        self, operator: Any, given: Arguments, spelt: Collection[str]
    ) -> Any:
        """`spelt` names the arguments that came. A decomposition may lack the other parameters."""
        schema, refusal = schema_of(operator), ""
        in_table = _core.supports(schema.name, schema.overload)
        is_decomposed_first = str(operator).removesuffix(".default") in self.attempt.refused
        if is_decomposed_first and (result := self._decomposed(operator, given, spelt)) is not None:
            return result[0]
        if in_table:
            try:
                return self._record(operator, given)
            except NotLoweredError as error:
                refusal = str(error)
        if (
            not is_decomposed_first
            and (result := self._decomposed(operator, given, spelt)) is not None
        ):
            return result[0]
        if self._decomposing:
            raise NotLoweredError(refusal)
        if fixed := self._with_fewer_symbols(given):
            result = self._lowered_or_decomposed(operator, fixed, spelt)
            return next((given[x] for x in schema.written if result is fixed[x]), result)
        return self._record(operator, given, refusal)

    def _decomposed(
        self, operator: Any, given: Arguments, spelt: Collection[str]
    ) -> tuple[Any] | None:
        """The result of the first decomposition that reaches the table's operators alone."""
        if operator in self._decomposing:
            return None
        schema = schema_of(operator)
        args = [given[name] for name in schema.positional if name in spelt]
        kwargs = {name: given[name] for name in schema.keywords if name in spelt}
        for decomposition in decompositions.candidates(operator):
            run = partial(self._as_if_on_host, operator, given, decomposition, args, kwargs)
            missed = self.sizes.missed_shortcuts
            result = self._tried(operator, run)
            if result is NotImplemented and self.sizes.missed_shortcuts > missed:
                with self.sizes.exactly():
                    result = self._tried(operator, run)
            if result is not NotImplemented:
                return (result,)
        return None

    def _tried(self, operator: Any, decomposition: Callable[[], Any]) -> Any:
        """One that fails gives `NotImplemented`, and leaves no calls or guards behind."""
        start, roll_back = len(self.recording.calls), self.sizes.checkpoint()
        self._decomposing.append(operator)
        try:
            if (result := decomposition()) is not NotImplemented:
                return result
        except (OverBudgetError, _core.UnsupportedError):
            raise
        except Exception:
            pass  # If the arguments are at fault, the operator itself says so in eager's words.
        finally:
            self._decomposing.pop()
        del self.recording.calls[start:]
        if roll_back():
            self._inference.forget()
        return NotImplemented

    def _with_fewer_symbols(self, given: Arguments) -> Arguments | None:
        """The arguments with their numbers fixed, or if those are, their tensors' sizes too."""

        def can_be_fixed(number: Any) -> bool:
            return isinstance(number, SYMBOLIC) and numbers.hint(number) is not None

        def fixed_number(leaf: Any) -> Any:
            return numbers.fix(leaf) if can_be_fixed(leaf) else leaf

        def fixed_tensor(leaf: Any) -> Any:
            if not isinstance(leaf, Traced):
                return leaf
            layout = leaf._fusee_layout.mapped(fixed_number)
            return Traced(leaf._fusee_value, self, leaf.device, layout)

        flat = list(leaves(list(given.values())))
        layouts = [each._fusee_layout for each in flat if isinstance(each, Traced)]
        if any(map(can_be_fixed, flat)):
            return {name: map_leaves(fixed_number, each) for name, each in given.items()}
        if any(map(can_be_fixed, leaves(layouts))):
            return {name: map_leaves(fixed_tensor, each) for name, each in given.items()}
        return None

    def _as_if_on_host(
        self, operator: Any, given: Arguments, function: Any, args: Any, kwargs: Any
    ) -> Any:
        """For a GPU's tensors, PyTorch would decompose into cuDNN's private operators."""
        device = self._device_of_results(operator, given)
        if self._is_as_if_on_host or (device == CPU and not self._tracks_devices):
            with self:
                return function(*args, **kwargs)
        originals: dict[int, Any] = {}

        def twin(leaf: Any) -> Any:
            if isinstance(leaf, torch.Tensor) and leaf.device != CPU:
                made = Traced(self.value_of(leaf), self, CPU)
                originals[id(made)] = leaf, made
                return made
            return CPU if isinstance(leaf, torch.device) and leaf.type == "cuda" else leaf

        def placed(tensor: Traced) -> Any:
            if id(tensor) in originals:
                return originals[id(tensor)][0]
            if device == CPU or any(tensor is each for each in leaves(list(given.values()))):
                return tensor
            return Traced(tensor._fusee_value, self, device)

        args, kwargs = pytree.tree_map(twin, (args, kwargs))
        self._is_as_if_on_host = True
        try:
            with self:
                result = function(*args, **kwargs)
        finally:
            self._is_as_if_on_host = False
        return pytree.tree_map_only(Traced, placed, result)

    def _device_of_results(self, operator: Any, given: Arguments) -> torch.device:
        return CPU if self._is_as_if_on_host else devices.of_results(operator, given, self.home)

    def _lifted(self, tensor: torch.Tensor, shares_memory: bool) -> Any:
        made = self._fresh_constant(tensor)
        is_real = not isinstance(tensor, Traced) and tensor.device == CPU
        if shares_memory and is_real and not tensor.untyped_storage().resizable():
            self.numpy_memory.share(self.value_of(made).root, made, tensor)
        return made

    def _fresh_constant(self, tensor: torch.Tensor) -> Any:
        """`torch.tensor(...)` is made anew at each call, so a write to it is not state."""
        if not isinstance(tensor, Traced):
            device = tensor.device
            with private.without_dispatch_modes(), private.without_function_modes():
                tensor = devices.copied_to_host(tensor) if device.type == "cuda" else tensor
                tensor = tensor.clone(memory_format=torch.contiguous_format)
            self.value_of(tensor).weight_key = (tensor.dtype, tensor.shape, bytes_of(tensor))
            if device != CPU:
                tensor, self._tracks_devices = Traced(self.value_of(tensor), self, device), True
        return self._record(aten.clone.default, {"self": tensor, "memory_format": None})

    def _read_elements(self, operator: Any, given: Arguments) -> Any:
        try:
            known = {
                name: self.elements_of(each) if torch.is_tensor(each) else each
                for name, each in given.items()
            }
        except DataDependenceError:
            if operator in (aten.equal.default, aten.allclose.default):
                raise
            x = given["self"]
            with self:
                element = (x != 0 if operator is aten.is_nonzero.default else x).reshape(())
            return self.number_of(self.value_of(element))
        return invoke(operator, known)

    def _change_view(self, operator: Any, given: Arguments) -> Any:
        """`x.unsqueeze_(0)` points `x` at the view that `x.unsqueeze(0)` returns."""
        tensor, view = given["self"], decompositions.out_of_place(operator)
        if operator is aten.detach_.default:
            return tensor
        if view is None or not self.is_intermediate(tensor):
            raise UncapturableError(f"it calls {operator}, which changes a tensor's sizes in place")
        with self:
            return repointed(tensor, invoke(view, given))

    def _write_out(self, out: Any, result: Any) -> Any:
        """PyTorch resizes an `out` of another shape, which gives it other memory."""
        value = self.value_of(out)
        is_own = value.base is None and value.weight is None and not value.is_input
        with self:
            is_blank = is_own and key_of(out.numel()) == 0
            if not is_blank and out.ndim == result.ndim and out.shape == result.shape:
                return out.copy_(result)
            if not is_own or self.recording.has_views(value):
                raise UncapturableError("it resizes an argument, a weight or a view through `out`")
            return repointed(out, result.to(out.dtype, copy=True))

    def is_intermediate(self, tensor: torch.Tensor) -> bool:
        return isinstance(tensor, Traced) and not tensor._fusee_value.is_input

    def argument(self, leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return self.current_value_of(leaf)
        if isinstance(leaf, torch.device) and leaf.type != "cpu":
            if not devices.is_supported(leaf):
                raise UncapturableError(f"it puts a tensor on the device {leaf}")
            self._tracks_devices = True
            return CPU
        if isinstance(leaf, torch.Generator):
            raise UncapturableError("it draws random numbers from a generator of its own")
        return numbers.computable(leaf)

    def _record(self, operator: Any, given: Arguments, refusal: str | None = None) -> Any:
        """Raises `NotLoweredError` and records nothing, unless the call is to be a refusal."""
        arguments = {name: map_leaves(self.argument, each) for name, each in given.items()}
        if refusal is None:
            for leaf in leaves(list(arguments.values())):
                if not isinstance(leaf, _ARGUMENT_TYPES):
                    raise NotLoweredError(f"an argument of type {type(leaf).__name__}")
        promoted = default_dtype.promoted_numbers(self, operator, arguments)
        calls, line = self.recording.calls, self.sizes.current_line()
        call, start = Call(operator, arguments, [], self._module_path(), line, refusal), len(calls)
        roll_back = self.sizes.checkpoint() if self.attempt.folds_constant_sizes else None
        calls.append(call)
        try:
            infer = self._inference.infer if refusal is None else self._inference.infer_unsupported
            returned = infer(operator, arguments)
        except BaseException:
            # The error of an operator that Fusee lacks may be no more than the filler's fault.
            if refusal is None:
                del calls[start]
            raise
        if returned.reads_sizes and self._is_constant(start):
            self.attempt.has_constant_sizes = True
            if roll_back is not None:
                del calls[start:]
                roll_back()
                self._inference.forget()
                return self._folded(operator, given)
        call.gives_symbols = returned.reads_sizes
        arguments.update(promoted)
        default_dtype.name_in_factory(arguments, returned.items)
        return self._stand_ins(call, given, returned)

    def _is_constant(self, at: int) -> bool:
        """Whether the call that is being recorded has the same arguments every time."""
        call = self.recording.calls[at]
        has_symbols = any(isinstance(x, SYMBOLIC) for x in leaves(list(call.arguments.values())))
        return not has_symbols and not any(self.recording.varies(x, at) for x in call.read())

    def _folded(self, operator: Any, given: Arguments) -> Any:
        known = pytree.tree_map_only(torch.Tensor, self.elements_of, given)
        with private.without_dispatch_modes():
            results = invoke(operator, known)
        return pytree.tree_map_only(torch.Tensor, self._fresh_constant, results)

    def _stand_ins(self, call: Call, given: Arguments, returned: Returned) -> Any:
        operator, arguments = call.operator, call.arguments
        written = call.written()
        device = self._device_of_results(operator, given) if self._tracks_devices else CPU

        def stand_in(item: Any) -> Any:
            if not isinstance(item, Result):
                return item
            source = arguments[item.aliases] if item.aliases else None
            value = Value(item.layout, base=source and source.root, device=device)
            if item.sometimes_aliases:
                value.sometimes_base = arguments[item.sometimes_aliases].root
            call.results.append(value)
            if item.aliases and source in written:
                if key_of(item.layout.shape) != key_of(source.layout.shape):
                    raise UncapturableError(f"it lets {operator} resize the tensor that it writes")
                return given[item.aliases]
            return Traced(value, self)

        items = map_leaves(stand_in, returned.items)
        if self._tracks_devices and devices.is_transfer(operator, given, device):
            with self:
                return items[0].clone()
        if schema_of(operator).result_count > 1:
            return tuple(items)
        return items if returned.is_sequence else items[0]

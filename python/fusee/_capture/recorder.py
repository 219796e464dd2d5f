"""The dispatch mode that turns each operator a model runs into a `Call`.

It sits below autograd, where composite operators such as `linear`, `conv2d` and attention
still arrive whole, and below autocast, whose casts it sees as ordinary calls.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from fusee import _core
from fusee._capture import decompositions, devices, origin, out_arguments, second_try, strided
from fusee._capture.inference import Arguments, Inference, Result, depends_on_data, invoke, key_of
from fusee._capture.nested import leaves, map_leaves
from fusee._capture.recording import Block, Builtin, Call, Recording, name_of
from fusee._capture.rewrites import REWRITES
from fusee._capture.sizes import SYMBOLIC, Sizes
from fusee._capture.traced import CPU, DataDependenceError, Layout, Traced, Value

aten = torch.ops.aten
_READS_ELEMENTS = {"item", "_local_scalar_dense", "is_nonzero", "equal", "allclose"}
_ARGUMENT_TYPES = (
    *(Value, bool, int, float, complex, str, type(None), *SYMBOLIC),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)


class UncapturableError(Exception):
    """The model does something that a list of calls cannot hold."""


def _bind(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    return {
        each.name: args[at] if at < len(args) else kwargs.get(each.name, each.default_value)
        for at, each in enumerate(operator._schema.arguments)
    }


def _fill_enum_defaults(operator: Any, arguments: Arguments) -> None:
    """A schema gives the default of a type, layout or memory format as a bare number."""
    for each in operator._schema.arguments:
        if type(arguments[each.name]) is int:
            kind = str(each.real_type)
            if "MemoryFormat" in kind:
                arguments[each.name] = torch.contiguous_format
            elif "ScalarType" in kind:
                arguments[each.name] = torch.int64
            elif "Layout" in kind:
                arguments[each.name] = torch.strided


class Recorder(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, sizes: Sizes, path_of: Callable[[torch.nn.Module | None], str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.recording = Recording(sizes)
        # Set by a caller who knows better than the Python stack which module is running.
        self.module: str | None = None
        self.path_of = path_of
        self.home = CPU  # The GPU of the inputs, if they have one.
        self._tracks_devices = False  # Until a GPU turns up, there is nothing to work out.
        self._is_as_if_on_host = False
        self._sizes = sizes
        self._inference = Inference(sizes)
        self._weights: dict[object, Value] = {}
        self._decomposing: list[Any] = []
        sizes.on_assumption = self._check

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # PyTorch's way to do what `_hide_from_dynamo` does imports Dynamo, which takes seconds.
        return False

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
        if torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python):
            raise UncapturableError(f"it uses a weight of the subclass {type(tensor).__name__}")
        key = memory_key(tensor)
        if key not in self._weights:
            self._weights[key] = Value(
                Layout.of(tensor), weight=tensor, weight_key=key, device=device
            )
            self._tracks_devices |= device != CPU
        return self._weights[key]

    def has_read(self, weight: torch.Tensor) -> bool:
        return memory_key(weight) in self._weights

    def elements_of(self, tensor: torch.Tensor) -> torch.Tensor:
        with torch._C._DisableTorchDispatch():
            return self.recording.evaluate(self.value_of(tensor), self._sizes.current_line())

    def add(self, builtin: Builtin, arguments: Arguments, results: list[Value]) -> Call:
        line = self._sizes.current_line()
        call = Call(builtin, arguments, results, self._module_path(), line, gives_symbols=True)
        self.recording.calls.append(call)
        return call

    @contextmanager
    def block(self, loops: bool = False) -> Iterator[Block]:
        """Moves the calls that are recorded meanwhile into a block."""
        recording, block = self.recording, Block()
        start, before_loop = len(recording.calls), recording.before_loop
        place = self.module, self._sizes.line
        recording.before_loop = start if loops else before_loop
        try:
            with self._sizes.env.assuming_locally():
                yield block
            self.module, self._sizes.line = place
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
            number = self._sizes.env.create_unbacked_symfloat()
            held = Value(Layout(torch.float64, (), ()))
            self._sizes.floats[number.node.expr] = held
            self.add(Builtin("number.float"), {"a": value}, [held])
            return number
        number = self._sizes.unknown_integer()
        self.add(Builtin("control.name"), {"a": value, "name": self._sizes.text(number)}, [])
        return number == 1 if dtype == torch.bool else number

    def _check(self, condition: Any) -> None:
        self.add(Builtin("control.check"), {"condition": condition}, [])

    def _module_path(self) -> str:
        return self.path_of(origin.current_module()) if self.module is None else self.module

    def __torch_dispatch__(
        self, operator: Any, _: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not isinstance(operator, torch._ops.OpOverload):
            raise UncapturableError(f"it uses the control-flow operator {operator.__name__}")
        if operator.namespace == "profiler":
            return operator(*args, **kwargs)
        if operator in (aten.lift_fresh.default, aten.lift_fresh_copy.default):
            return self._fresh_constant(args[0])
        given = _bind(operator, args, kwargs)
        _fill_enum_defaults(operator, given)
        if operator is aten.as_strided.default:
            return self._record(operator, strided.on_whole_memory(self, given))
        if operator.overloadpacket.__name__ in _READS_ELEMENTS:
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
        in_table = _core.supports(*name_of(operator))
        if in_table and not second_try.was_refused(operator):
            return self._record(operator, given)
        for decomposition in decompositions.candidates(operator):
            result = self._attempt(operator, given, decomposition, args, kwargs)
            if result is not NotImplemented:
                return result
        return self._record(operator, given, supported=in_table)

    def _attempt(
        self, operator: Any, given: Arguments, decomposition: Any, args: Any, kwargs: Any
    ) -> Any:
        """The decomposition's result, if it reaches supported operators and nothing else."""
        if operator in self._decomposing:
            return NotImplemented
        calls = self.recording.calls
        start = len(calls)
        self._decomposing.append(operator)
        try:
            result = self._as_if_on_host(operator, given, decomposition, args, kwargs)
        except Exception:
            # If the arguments are at fault, the operator itself says so in eager's words.
            result = NotImplemented
        finally:
            self._decomposing.pop()
        if result is NotImplemented or not all(call.supported for call in calls[start:]):
            del calls[start:]
            return NotImplemented
        return result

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

    def _fresh_constant(self, tensor: torch.Tensor) -> Any:
        """`torch.tensor(...)` is made anew at each call, so a write to it is not state."""
        if not isinstance(tensor, Traced):
            device = tensor.device
            tensor = devices.copied_to_host(tensor) if device.type == "cuda" else tensor
            tensor = tensor.clone(memory_format=torch.contiguous_format)
            content = tensor.flatten().view(torch.uint8).numpy().tobytes()
            self.value_of(tensor).weight_key = (tensor.dtype, tensor.shape, content)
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
            return self.value_of(leaf)
        if isinstance(leaf, torch.device) and leaf.type != "cpu":
            if not devices.is_supported(leaf):
                raise UncapturableError(f"it puts a tensor on the device {leaf}")
            self._tracks_devices = True
            return CPU
        if isinstance(leaf, torch.Generator):
            raise UncapturableError("it draws random numbers from a generator of its own")
        return self.computable(leaf)

    def computable(self, number: Any) -> Any:
        """A number as it is, or its value in the example if a call could not work it out."""
        if isinstance(number, SYMBOLIC) and number.node.hint is not None:
            return number if self._sizes.is_computable(number) else self._sizes.fix(number)
        return number

    def _has_new_sizes(self, arguments: list[Any], results: list[Any]) -> bool:
        """PyTorch gives a new symbol to a size that it cannot work out from those of the data."""

        def unknowns(items: Any) -> set[Any]:
            sizes = (x.layout.shape if isinstance(x, (Value, Result)) else x for x in items)
            symbolic = (x for x in leaves(list(sizes)) if isinstance(x, SYMBOLIC))
            return {symbol for size in symbolic for symbol in self._sizes.unknowns_in(size)}

        new = unknowns(leaves(results))
        return bool(new) and not new <= unknowns(arguments)

    def _record(self, operator: Any, given: Arguments, supported: bool = True) -> Any:
        arguments = {name: map_leaves(self.argument, each) for name, each in given.items()}
        flat = list(leaves(list(arguments.values())))
        supported = supported and all(isinstance(leaf, _ARGUMENT_TYPES) for leaf in flat)
        module = self._module_path()
        call = Call(operator, arguments, [], module, self._sizes.current_line(), supported)
        self.recording.calls.append(call)
        returned = self._inference.infer(operator, arguments)
        if depends_on_data(operator, arguments) or self._has_new_sizes(flat, returned.items):
            call.gives_symbols = True
        _name_default_type(arguments, returned.items)
        written = call.written()
        device = self._device_of_results(operator, given) if self._tracks_devices else CPU

        def stand_in(item: Any) -> Any:
            if not isinstance(item, Result):
                return item
            for size in item.layout.shape:
                self.computable(size)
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
        if len(operator._schema.returns) > 1:
            return tuple(items)
        return items if returned.is_sequence else items[0]


def repointed(tensor: Traced, target: Any) -> Traced:
    with torch._C._DisableTorchDispatch():
        tensor.data = target
    tensor._fusee_value = target._fusee_value
    return tensor


def _hide_from_dynamo(function: Any) -> None:
    """`torch.cond` starts Dynamo, which would go on to compile the recorder's own code."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


_hide_from_dynamo(Recorder.__torch_dispatch__)


def _name_default_type(arguments: Arguments, results: list[Any]) -> None:
    """Lowering takes float32 for the default type, so a factory has to name any other."""
    is_factory = {"dtype", "device"} <= arguments.keys() and arguments["dtype"] is None
    if is_factory and torch.get_default_dtype() != torch.float32:
        arguments["dtype"] = results[0].layout.dtype


def memory_key(tensor: torch.Tensor) -> object:
    """Equal for tied weights, whether or not they are one Python object."""
    flags = (tensor.is_neg(), tensor.is_conj())
    return (tensor.untyped_storage()._cdata, Layout.of(tensor), flags)

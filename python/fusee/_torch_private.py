"""Every private name of PyTorch's that Fusee uses. No other module may use one.

A name of `_PLACES` is looked up when it is first read from this module, because some of them take
seconds to import. If the installed PyTorch lacks it, the error says so in one line.
"""

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn

import torch

from fusee import _core

if TYPE_CHECKING:  # mypy needs these before it has read `__getattr__`.
    pytree: Any
    module_call: Any
    DispatchMode = Any
    SymNode = Any

TESTED_VERSIONS = "2.11 to 2.14"

# Each as "module:attribute". `import torch` loads the modules of these.
_LOADED = {
    # Operators and their dispatch.
    "OperatorBase": "torch._ops:OperatorBase",
    "OpOverload": "torch._ops:OpOverload",
    "OpOverloadPacket": "torch._ops:OpOverloadPacket",
    "HigherOrderOperator": "torch._ops:HigherOrderOperator",
    "can_decompose": "torch._ops:OpOverload._can_decompose",
    "has_kernel": "torch._C:_dispatch_has_kernel",
    "parse_schema": "torch._C:parse_schema",
    "functions": "torch._C:_VariableFunctions",
    "assert_async": "torch:ops.aten._assert_async.msg",
    "assert_scalar": "torch:ops.aten._assert_scalar.default",
    "grouped_mm": "torch:ops.aten._grouped_mm.default",
    "fused_attention": "torch:ops.aten._native_multi_head_attention.default",
    "fused_encoder_layer": "torch:ops.aten._transformer_encoder_layer_fwd.default",
    "pytree": "torch.utils:_pytree",
    # Modes and flags.
    "DispatchMode": "torch.utils._python_dispatch:TorchDispatchMode",
    "current_dispatch_mode": "torch.utils._python_dispatch:_get_current_dispatch_mode",
    "count_dispatch_modes": "torch._C:_len_torch_dispatch_stack",
    "without_dispatch_modes": "torch._C:_DisableTorchDispatch",
    "without_function_modes": "torch._C:DisableTorchFunction",
    "without_transforms": "torch._C:_DisableFuncTorch",
    "below_autograd": "torch._C:_AutoDispatchBelowADInplaceOrView",
    "has_function_mode": "torch._C:_is_torch_function_mode_enabled",
    "has_transforms": "torch._C:_are_functorch_transforms_active",
    "has_autocast": "torch._C:_is_any_autocast_enabled",
    "has_openmp": "torch._C:has_openmp",
    "extension_file": "torch._C:__file__",
    "is_tracing": "torch._C:_is_tracing",
    "get_tracing_state": "torch._C:_get_tracing_state",
    "set_tracing_state": "torch._C:_set_tracing_state",
    "get_mkldnn_enabled": "torch._C:_get_mkldnn_enabled",
    "set_mkldnn_enabled": "torch._C:_set_mkldnn_enabled",
    "is_compiling_flag": "torch.compiler:_is_compiling_flag",
    "is_exporting_flag": "torch.compiler:_is_exporting_flag",
    "frames": "torch._C:_dynamo.eval_frame",
    "FrameAction": "torch._C:_dynamo.eval_frame._FrameAction",
    "FrameStrategy": "torch._C:_dynamo.eval_frame._FrameExecStrategy",
    # Tensors and modules.
    "make_wrapper_subclass": "torch:Tensor._make_wrapper_subclass",
    "no_torch_function": "torch._C:_disabled_torch_function_impl",
    "share_memory": "torch._C:_is_alias_of",
    "get_creation_meta": "torch._C:_autograd._get_creation_meta",
    "set_creation_meta": "torch._C:_autograd._set_creation_meta",
    "dispatch_keys": "torch._C:_dispatch_keys",
    "python_key": "torch._C:DispatchKey.Python",
    "to_dlpack": "torch._C:_to_dlpack",
    "from_dlpack": "torch._C:_from_dlpack",
    "unflatten_tensors": "torch._utils:_unflatten_dense_tensors",
    "collate": "torch.utils.data._utils:collate",
    "module_call": "torch.nn:Module._call_impl",
    "global_hooks": "torch.nn.modules.module:_global_forward_hooks",
    "global_pre_hooks": "torch.nn.modules.module:_global_forward_pre_hooks",
    "SymNode": "torch.fx.experimental.sym_node:SymNode",
    "check": "torch:_check",
    "is_all_true": "torch:_is_all_true",
    # TorchScript.
    "ScriptFunction": "torch._C:ScriptFunction",
    "ScriptMethod": "torch._C:ScriptMethod",
    "ScriptModule": "torch._C:ScriptModule",
    "ScriptGraph": "torch._C:Graph",
    "ScriptNone": "torch._C:NoneType",
    "inline_calls": "torch._C:_jit_pass_inline",
    "script_members": "torch._C:_jit_debug_module_iterators",
    "python_class_of": "torch.jit._state:_get_python_class",
}
_PLACES = {
    **_LOADED,
    "core_decompositions": "torch._decomp:_core_aten_decompositions_post_autograd",
    "all_decompositions": "torch._decomp:decomposition_table",
    "PythonPrinter": "torch.utils._sympy.printers:PythonPrinter",
    # Some versions lack these, and `optional` reads them.
    "call_through_dynamo": "torch._higher_order_ops.utils:_hop_compile_and_call",
    "is_fx_tracing": "torch.nn.modules.activation:_is_make_fx_tracing",
    "clone_all": "torch:_foreach_clone",
    "cuda_stream": "torch._C:_cuda_getCurrentRawStream",
    "cuda_empty": "torch._C:_dynamo.guards._empty_strided_cuda",
}

DYNAMO = "torch._dynamo"
DUAL_LEVEL_NAME = "_current_level"
# The attributes of a module that hold its members, whose names are no part of a member's path.
MEMBER_TABLES = ("_parameters", "_buffers", "_modules")


def _refuse(name: str) -> NoReturn:
    raise _core.UnsupportedError(
        f"Fusee needs {name}, which PyTorch {torch.__version__} lacks; it works with PyTorch "
        f"{TESTED_VERSIONS}."
    ) from None


def _owner(name: str) -> tuple[Any, str]:
    module, _, path = _PLACES[name].partition(":")
    *steps, last = path.split(".")
    try:
        owner = importlib.import_module(module)
        for step in steps:
            owner = getattr(owner, step)
        getattr(owner, last)
    except (ImportError, AttributeError):
        _refuse(f"{module}.{path}")
    return owner, last


def current(name: str) -> Any:
    """The present value of a flag."""
    return getattr(*_owner(name))


def __getattr__(name: str) -> Any:
    if name not in _PLACES:
        raise AttributeError(name)
    found = globals()[name] = current(name)
    return found


def optional(name: str) -> Any:
    """None where PyTorch lacks the name."""
    try:
        return current(name)
    except _core.UnsupportedError:
        return None


def require_all() -> None:
    """Finds a missing name now, and not where capture would take the error for the model's."""
    for name in _LOADED:
        _owner(name)


@contextmanager
def replaced(name: str, value: Any) -> Iterator[None]:
    owner, attribute = _owner(name)
    before = getattr(owner, attribute)
    setattr(owner, attribute, value)
    try:
        yield
    finally:
        setattr(owner, attribute, before)


def _reader(kind: str, attribute: str) -> Callable[[Any], Any]:
    get = attrgetter(attribute)

    def read(item: Any) -> Any:
        try:
            return get(item)
        except AttributeError:
            _refuse(f"{kind}.{attribute}")

    return read


schema = _reader("OpOverload", "_schema")
base = _reader("Tensor", "_base")
version = _reader("Tensor", "_version")
parameters = _reader("Module", "_parameters")
buffers = _reader("Module", "_buffers")
submodules = _reader("Module", "_modules")
hooks = _reader("Module", "_forward_hooks")
pre_hooks = _reader("Module", "_forward_pre_hooks")
compiled_module = _reader("ScriptModule", "_c")
guards_code = _reader("ExportedProgram", "_guards_code")
dual_level = _reader("forward_ad", DUAL_LEVEL_NAME)
is_autocast_on = _reader("autocast", "_enabled")
_storage_address = _reader("UntypedStorage", "_cdata")
_type_reader = _reader("ScriptModule", "_type")
_method_reader = _reader("ScriptModule", "_get_method")
_method_names_reader = _reader("ScriptModule", "_method_names")


def storage_id(tensor: torch.Tensor) -> int:
    """Equal for tensors that share memory, for as long as they live."""
    address: int = _storage_address(tensor.untyped_storage())
    return address


def script_class_name(compiled: Any) -> str:
    return str(_type_reader(compiled)().name())


def script_methods(compiled: Any) -> dict[str, Any]:
    return {name: _method_reader(compiled)(name) for name in _method_names_reader(compiled)()}


def uncompiled(model: Any) -> Any:
    """What `torch.compile` wrapped, or else the model itself."""
    return getattr(model, "_orig_mod", model)


def wrapped_operator(target: Any) -> Any:
    """The operator that one of ExecuTorch's edge dialect wraps, or else the target itself."""
    return getattr(target, "_op", target)


def is_static_input(value: Any) -> bool:
    """Whether Dynamo has marked a tensor as a module's own."""
    return hasattr(value, "_dynamo_static_input_type")


def set_conditions(program: Any, guards: list[str], ranges: dict[Any, Any]) -> None:
    """Replaces what an `ExportedProgram` says of its sizes."""
    guards_code(program)
    program._guards_code, program._range_constraints = guards, ranges


def named_ranges(env: Any) -> dict[Any, Any]:
    """The range of each symbol that export made for a named `Dim`. A loaded program has none."""
    ranges = {}
    for tracked in _reader("ShapeEnv", "tracked_fakes")(env) or ():
        constraints = getattr(tracked.symbolic_context, "constraint_sizes", None) or ()
        for size, constraint in zip(getattr(tracked.fake, "shape", ()), constraints, strict=False):
            if isinstance(size, torch.SymInt) and hasattr(constraint, "vr"):
                ranges[size.node.expr] = constraint.vr
    return ranges


def set_graph_module(program: Any, module: Any) -> None:
    _reader("ExportedProgram", "_graph_module")(program)
    program._graph_module = module


class NamedByMethod:
    """For a module that PyTorch is to call by the name that `class_name` gives."""

    def class_name(self) -> str:
        raise NotImplementedError

    def _get_name(self) -> str:
        return self.class_name()


def module_name(module: Any) -> str:
    return str(_reader("Module", "_get_name")(module)())


class HiddenFromDynamo:
    """For a dispatch mode. PyTorch's own way to hide one imports Dynamo, which takes seconds."""

    supports_higher_order_operators = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if dispatch := vars(cls).get("__torch_dispatch__"):
            skip = current("FrameAction").SKIP
            strategy = current("FrameStrategy")(skip, skip)
            current("frames").set_code_exec_strategy(dispatch.__code__, strategy)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


class SymNodeHooks:
    """The private part of what PyTorch asks of a `SymNode`, in terms of its public part."""

    hint: Any

    @property
    def _hint(self) -> Any:
        return self.hint

    def _graph_repr(self) -> str:
        return str(self)


class ShapeEnvHooks:
    """The same for a `ShapeEnv`."""

    def decided(self, expression: Any) -> bool | None:
        raise NotImplementedError

    def _maybe_evaluate_static(self, expression: Any) -> bool | None:
        return self.decided(expression)

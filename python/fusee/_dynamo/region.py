"""Consecutive nodes of a graph, and the models that have been compiled for them."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch.fx import GraphModule, Node

import fusee
from fusee import _core
from fusee import _torch_private as private
from fusee._capture.frontends.subject import HostsGraph
from fusee._capture.nested import tensors_in
from fusee._capture.refusals import refusals_in
from fusee._dynamo import nodes
from fusee._dynamo.arguments import Arguments
from fusee._dynamo.body import Body, WritesWeightsError, tag_of
from fusee._dynamo.options import Options

# Capture may rely on conditions that Dynamo does not guard. Sizes that fail them get another model.
_MOST_MODELS = 8
# Dynamo shares a graph among modules of one class. Further ones have their weights as inputs.
_MOST_INSTANCES = 256


class RefusedError(Exception):
    """Fusee cannot compile a region. `reasons` has the nodes at fault, where they are known."""

    def __init__(self, message: str, reasons: dict[Node, str]) -> None:
        super().__init__(message)
        self.reasons = reasons


@dataclass
class _Instance:
    """What has been compiled for one set of frozen weights."""

    arguments: Arguments
    versions: list[int]
    # They take the instance away when a weight dies, before another tensor can have its `id`.
    watchers: list[Any]
    models: list[_core.Model] = field(default_factory=list)
    compiled_for: list[Any] = field(default_factory=list)


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else private.version(tensor)


class Region:
    def __init__(self, module: GraphModule, options: Options, steps: list[Node]) -> None:
        self.module, self.options, self.steps = module, options, steps
        self._device = next(filter(None, map(nodes.device, steps)), torch.device("cpu"))
        self._frozen: list[int] | None = None
        self._instances: dict[tuple[int, ...], _Instance] = {}
        self._instances_made = 0
        self._may_misplace = False

    @cached_property
    def inputs(self) -> list[Node]:
        inside = set(self.steps)
        return list({x: 0 for node in self.steps for x in node.all_input_nodes if x not in inside})

    @cached_property
    def outputs(self) -> list[Node]:
        inside = set(self.steps)
        return [node for node in self.steps if not inside.issuperset(node.users)]

    def __call__(self, args: Sequence[Any]) -> Sequence[Any]:
        instance = self._instance(args)
        given = instance.arguments.for_model(args)
        for model in instance.models:
            try:
                finish, results = model(*given)
                if self._may_misplace:
                    results = nodes.map_tensors(lambda x: x.to(self._device), results)
                return finish(args, results)  # type: ignore[no-any-return]
            except _core.InputError as error:
                misfit = error
        if _sizes(given) in instance.compiled_for or len(instance.models) >= _MOST_MODELS:
            raise misfit
        try:
            instance.models.append(self._compile(instance.arguments, args))
            instance.compiled_for.append(_sizes(given))
            # A model's results follow its arguments, and a region may have none on its device.
            places = {tensor.device for tensor in tensors_in(given)}
            self._may_misplace |= self._device not in places
        except WritesWeightsError as error:
            self._thaw(error.positions)
        return self(args)

    def _instance(self, args: Sequence[Any]) -> _Instance:
        if self._frozen is None:
            self._frozen = self._freezable(args) if self.options.freeze else []
        frozen = self._frozen
        weights = [args[at] for at in frozen]
        key, versions = tuple(map(id, weights)), list(map(_version, weights))
        instance = self._instances.get(key)
        if instance is None:
            if frozen and self._instances_made >= _MOST_INSTANCES:
                self._thaw(frozen)
                return self._instance(args)
            self._instances_made += 1
            instances = self._instances
            watchers = [weakref.ref(x, lambda _: instances.pop(key, None)) for x in weights]
            instance = _Instance(Arguments(self.inputs, args, frozen), versions, watchers)
            instances[key] = instance
        elif versions != instance.versions:
            # Such as a buffer that the code beyond a graph break writes to.
            changes = zip(frozen, versions, instance.versions, strict=True)
            self._thaw([at for at, now, before in changes if now != before])
            return self._instance(args)
        return instance

    def _freezable(self, args: Sequence[Any]) -> list[int]:
        # An inference tensor counts no writes, and buffers are there to be written.
        return [
            at
            for at, (node, value) in enumerate(zip(self.inputs, args, strict=True))
            if nodes.is_weight(node, value)
            and (isinstance(value, torch.nn.Parameter) or not value.is_inference())
        ]

    def _thaw(self, positions: Sequence[int]) -> None:
        self._frozen = [at for at in self._frozen or () if at not in positions]
        self._instances.clear()

    def _compile(self, arguments: Arguments, args: Sequence[Any]) -> _core.Model:
        def attempt(tagged: bool) -> _core.Model:
            body = Body(self.module, self.steps, self.outputs, arguments, args, tagged)
            return fusee.compile(
                HostsGraph(body.run),
                arguments.for_model(args),
                dynamic=arguments.dynamic and {"given": arguments.dynamic},
                device=self.options.device or self._device,
                threads=self.options.threads,
            )

        try:
            return attempt(tagged=False)
        except WritesWeightsError:
            raise
        except _core.Error as error:
            message = str(error)
        # A refusal names a line of the source, where one line may be many nodes.
        try:
            return attempt(tagged=True)
        except _core.Error as error:
            by_tag = {tag_of(at): node for at, node in enumerate(self.steps)}
            found = (each for each in reversed(refusals_in(error)) if each.source in by_tag)
            reasons = {by_tag[each.source]: each.cause for each in found}
            raise RefusedError(message, dict(reversed(reasons.items()))) from None


def _sizes(given: Sequence[Any]) -> list[Any]:
    return [each.shape if isinstance(each, torch.Tensor) else each for each in given]

"""What branches and loops ask of the interpreter that runs them."""

from typing import Any, Protocol

from fusee._capture.frontends.script.graph import Block, Name, Node
from fusee._capture.recording.recorder import Recorder
from fusee._capture.shapes.sizes import Sizes

Variables = dict[Name, Any]


class Script(Protocol):
    recorder: Recorder
    sizes: Sizes

    def run(self, block: Block, args: list[Any], variables: Variables) -> list[Any]: ...
    def locate(self, node: Node) -> None: ...
    def forget_traced_sizes(self) -> None: ...
    def is_further_flag(self, condition: Any) -> bool: ...
    def entangle(self, copied: list[Any]) -> None: ...

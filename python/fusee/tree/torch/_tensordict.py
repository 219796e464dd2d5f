"""To and from TensorDict, which is imported only when needed. Leaves are shared, not copied."""

from typing import Any

from fusee.tree._functional import jsonify, typetrans
from fusee.tree._value import TreeValue
from fusee.tree.torch._tensor import Tensor


def to_tensordict(tree: TreeValue, batch_size: Any = (), **options: Any) -> Any:
    """A TensorDict whose leaves share the leading sizes `batch_size`."""
    from tensordict import TensorDict

    return TensorDict(jsonify(tree), batch_size=batch_size, **options)


def from_tensordict(tensordict: Any) -> Tensor:
    return typetrans(TreeValue(tensordict.to_dict()), Tensor)


setattr(Tensor, "to_tensordict", to_tensordict)  # noqa: B010
setattr(Tensor, "from_tensordict", staticmethod(from_tensordict))  # noqa: B010

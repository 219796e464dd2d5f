"""Conditions on the leaves and subtrees of a tree, which `TreeValue.validate` checks."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fusee import _core


class Constraint:
    """A subclass defines the five methods that raise `NotImplementedError` here.

    `a >= b` holds if whatever meets `a` meets `b`.
    """

    def _validate_node(self, instance: Any) -> None:
        raise NotImplementedError

    def _validate_value(self, instance: Any) -> None:
        raise NotImplementedError

    def _features(self) -> Any:
        """What tells two constraints of one class apart."""
        raise NotImplementedError

    def _contains(self, other: "Constraint") -> bool:
        raise NotImplementedError

    def _transaction(self, key: str) -> "Constraint":
        """What this constraint asks of a child."""
        raise NotImplementedError

    def _parts(self) -> tuple["Constraint", ...]:
        return (self,)

    def _below(self, key: str) -> "Constraint":
        return to_constraint(self._transaction(key))

    def check(self, instance: Any) -> tuple[bool, Any, Any, Any]:
        """Whether a tree or leaf passes, and if not, the path, the constraint and the error."""
        is_node = isinstance(instance, _core.TreeBase)
        for part in self._parts():
            try:
                (part._validate_node if is_node else part._validate_value)(instance)
            except Exception as error:
                return False, (), part, error
        for key in instance if is_node else ():
            passed, path, failed, cause = self._below(key).check(instance[key])
            if not passed:
                return False, (key, *path), failed, cause
        return True, None, None, None

    def validate(self, instance: Any) -> None:
        """Raises the error that `check` finds."""
        passed, _, _, error = self.check(instance)
        if not passed:
            raise error

    def access_all(self, wanted: Any, /, *args: Any, **kwargs: Any) -> list["Constraint"]:
        """The parts that pass a test, or that are of a class and have these items and fields."""

        def matches(part: Any) -> Any:
            if not (isinstance(wanted, type) and issubclass(wanted, Constraint)):
                return wanted(part, *args, **kwargs)
            try:
                return (
                    type(part) is wanted
                    and all(part[at] == item for at, item in enumerate(args))  # type: ignore[index]
                    and all(getattr(part, name) == item for name, item in kwargs.items())
                )
            except (LookupError, TypeError, AttributeError):
                return False

        return [p for p in self._parts() if not isinstance(p, TreeConstraint) and matches(p)]

    def access_first(self, wanted: Any, /, *args: Any, **kwargs: Any) -> "Constraint":
        return next(iter(self.access_all(wanted, *args, **kwargs)), _EMPTY)

    def equiv(self, other: Any) -> bool:
        return bool(self >= other and self <= other)

    def __eq__(self, other: object) -> bool:
        other = to_constraint(other)
        return type(self) is type(other) and bool(self._features() == other._features())

    def __hash__(self) -> int:
        return hash(self._features())

    def __ge__(self, other: Any) -> bool:
        return all(
            any(mine == theirs or mine._contains(theirs) for mine in self._parts())
            for theirs in to_constraint(other)._parts()
        )

    def __le__(self, other: Any) -> bool:
        return to_constraint(other) >= self

    def __gt__(self, other: Any) -> bool:
        return self >= other and not self <= other

    def __lt__(self, other: Any) -> bool:
        return self <= other and not self >= other

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._features()!r}>"


class ValueConstraint(Constraint):
    """Holds for every leaf, at any depth."""

    def _validate_node(self, instance: Any) -> None:
        pass

    def _transaction(self, key: str) -> Constraint:
        return self


class NodeConstraint(Constraint):
    """Holds for one subtree."""

    def _validate_value(self, instance: Any) -> None:
        raise TypeError(f"Expected a subtree, but found the leaf {instance!r}.")

    def _transaction(self, key: str) -> Constraint:
        return _EMPTY


class TypeConstraint(ValueConstraint):
    def __init__(self, type_: type) -> None:
        self.type_ = type_

    def _validate_value(self, instance: Any) -> None:
        if not isinstance(instance, self.type_):
            raise TypeError(f"Expected {self.type_!r}, but found {type(instance)!r}: {instance!r}.")

    def _features(self) -> Any:
        return self.type_

    def _contains(self, other: Constraint) -> bool:
        return isinstance(other, TypeConstraint) and issubclass(self.type_, other.type_)


class LeafConstraint(ValueConstraint):
    def _validate_node(self, instance: Any) -> None:
        raise TypeError(f"Expected a leaf, but found the subtree\n{instance!r}")

    def _validate_value(self, instance: Any) -> None:
        pass

    def _features(self) -> Any:
        return None

    def _contains(self, other: Constraint) -> bool:
        return False


class _ByFunction(Constraint):
    def __init__(self, func: Callable[[Any], Any], name: Any, must_be_true: bool) -> None:
        self.func, self._must_be_true = func, must_be_true
        self.name = str(name or f"{func.__module__}.{func.__name__}")

    def _run(self, instance: Any) -> None:
        result = self.func(instance)
        if self._must_be_true and not result:
            raise AssertionError(f"The check {self.name!r} failed.")

    def _features(self) -> Any:
        return self.name, self.func, self._must_be_true

    def _contains(self, other: Constraint) -> bool:
        return type(other) is type(self) and other._features()[1:] == self._features()[1:]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class ValueFuncConstraint(ValueConstraint, _ByFunction):
    _validate_value = _ByFunction._run


class NodeFuncConstraint(NodeConstraint, _ByFunction):
    _validate_node = _ByFunction._run


class TreeConstraint(NodeConstraint):
    """A constraint for each of some children."""

    def __init__(self, constraints: dict[str, Constraint]) -> None:
        self._children = dict(sorted(constraints.items()))

    def _validate_node(self, instance: Any) -> None:
        pass

    def _features(self) -> Any:
        return tuple(self._children.items())

    def _contains(self, other: Constraint) -> bool:
        return isinstance(other, TreeConstraint) and all(
            self._transaction(key) >= child for key, child in other._children.items()
        )

    def _transaction(self, key: str) -> Constraint:
        return self._children.get(key, _EMPTY)


class CompositeConstraint(Constraint):
    """All of several constraints. With none, it is false and anything meets it."""

    def __init__(self, constraints: Iterable[Constraint]) -> None:
        self._all = tuple(sorted(constraints, key=lambda part: repr(part._features())))

    def _parts(self) -> tuple[Constraint, ...]:
        return self._all

    _features = _parts

    def _transaction(self, key: str) -> Constraint:
        return to_constraint([part._transaction(key) for part in self._all])

    def __iter__(self) -> Iterator[Constraint]:
        return iter(self._all)

    def __bool__(self) -> bool:
        return bool(self._all)


_EMPTY = CompositeConstraint(())


def to_constraint(obj: Any) -> Constraint:
    """Takes a class for the leaves, a list of conditions, a dict of them by key, or None."""
    if obj is None or isinstance(obj, Constraint):
        return _EMPTY if obj is None else obj
    if isinstance(obj, type):
        return TypeConstraint(obj)
    if isinstance(obj, dict):
        children = {key: child for key in obj if (child := to_constraint(obj[key]))}
        return TreeConstraint(children) if children else _EMPTY
    if not isinstance(obj, (list, tuple)):
        raise TypeError(f"{obj!r} is not a constraint.")
    kept: list[Constraint] = []
    by_key: dict[str, list[Constraint]] = {}
    for part in (part for item in obj for part in to_constraint(item)._parts()):
        if isinstance(part, TreeConstraint):
            for key, child in part._children.items():
                by_key.setdefault(key, []).append(child)
        elif not any(other >= part for other in kept):
            kept = [*(other for other in kept if not part >= other), part]
    kept += to_constraint(by_key)._parts()
    return kept[0] if len(kept) == 1 else CompositeConstraint(kept)


def vval(func: Callable[[Any], Any], name: Any = None) -> Constraint:
    """No leaf makes `func` raise."""
    return ValueFuncConstraint(func, name, must_be_true=False)


def vcheck(func: Callable[[Any], Any], name: Any = None) -> Constraint:
    """`func` is true of every leaf."""
    return ValueFuncConstraint(func, name, must_be_true=True)


def nval(func: Callable[[Any], Any], name: Any = None) -> Constraint:
    """The subtree does not make `func` raise."""
    return NodeFuncConstraint(func, name, must_be_true=False)


def ncheck(func: Callable[[Any], Any], name: Any = None) -> Constraint:
    """`func` is true of the subtree."""
    return NodeFuncConstraint(func, name, must_be_true=True)


def cleaf() -> Constraint:
    """A leaf, and no subtree, stands here."""
    return LeafConstraint()

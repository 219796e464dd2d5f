"""Draws a tree as text."""

from collections.abc import Iterator

from fusee import _core

_Seen = dict[int, tuple[str, ...]]


def draw(root: _core.TreeStorage, class_name: str) -> str:
    def lines(node: _core.TreeStorage, path: tuple[str, ...], seen: _Seen) -> Iterator[str]:
        """The node's title, and then a branch for each child."""
        yield f"<{class_name} {id(node):#x}>"
        if id(node) in seen:
            yield f"(The same address as {'.'.join(('<root>', *seen[id(node)]))})"
            return
        seen[id(node)] = path
        keys = sorted(node)
        for key in keys:
            child, label = node[key], f"{key!r} --> "
            is_subtree = isinstance(child, _core.TreeStorage)
            is_expanded = is_subtree and id(child) not in seen
            if len(path) >= _core.deepest_tree:
                first, rest = "...", []
            else:
                text = lines(child, (*path, key), seen) if is_subtree else repr(child).splitlines()
                first, *rest = list(text) or [""]
            fork, stem = ("└── ", "    ") if key == keys[-1] else ("├── ", "│   ")
            yield fork + label + first
            indent = stem if is_expanded else stem + " " * len(label)
            yield from (indent + line for line in rest)

    return "\n".join(lines(root, (), {})) + "\n"

"""Trees: nested tuples, named tuples, lists and dicts. None is a tree without leaves, and all else is a leaf."""

import builtins
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from kiln._errors import invalid

__all__ = ["leaves", "map", "named_leaves", "unflatten"]


def branches(tree: Any) -> Mapping[Any, Any] | None:
    """By key or position; None for a leaf."""
    if isinstance(tree, tuple | list):
        return dict(enumerate(tree))
    return {} if tree is None else tree if isinstance(tree, Mapping) else None


def sequence_type(tree: Any) -> Any:
    return type(tree) if hasattr(tree, "_fields") else list if isinstance(tree, list) else tuple


def rebuilt(tree: Any, children: list[Any]) -> Any:
    if not isinstance(tree, tuple | list):
        return None if tree is None else dict(zip(tree, children, strict=True))
    return type(tree)(*children) if hasattr(tree, "_fields") else sequence_type(tree)(children)


def map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """A tree of the same form, with function(leaf, ...) for each leaf and what the other trees have in its place."""
    own = branches(tree)
    if own is None:
        return function(tree, *others)

    parallel: list[Any] = list(builtins.map(branches, others))
    if any(other is None or other.keys() != own.keys() for other in parallel):
        raise invalid(f"the trees have different forms: {' and '.join(builtins.map(outline, (tree, *others)))}")
    return rebuilt(tree, [map(function, child, *(other[key] for other in parallel)) for key, child in own.items()])


def outline(tree: Any) -> str:
    return repr(map(lambda _: ..., tree)).replace("Ellipsis", "*")


def leaves(tree: Any) -> list[Any]:
    """All leaves, in order."""
    found: list[Any] = []
    map(found.append, tree)
    return found


def leaves_like(form: Any, tree: Any) -> list[Any]:
    """The leaves of a tree of that form, in the order of the form's keys."""
    found: list[Any] = []
    map(lambda _, leaf: found.append(leaf), form, tree)
    return found


def unflatten(tree: Any, new_leaves: Iterable[Any]) -> Any:
    """A tree of the same form, with other leaves."""
    remaining = iter(new_leaves)
    return map(lambda _: next(remaining), tree)


def named_leaves(tree: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf with its path, such as "layers.0.weight"."""
    own = branches(tree)
    if own is None:
        yield name, tree
        return
    for key, child in own.items():
        label = tree._fields[key] if hasattr(tree, "_fields") else key
        yield from named_leaves(child, f"{name}.{label}" if name else str(label))

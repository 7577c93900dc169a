"""Walk two nested outputs, and pair up their leaves."""

import array
import dataclasses
import inspect
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..arrays.changes import PREFIX as CHANGE
from ..arrays.gradients import PREFIX, Differentiated
from ..arrays.libraries import Array, library_of
from ..arrays.nested import SCALARS, Node, Outputs, check_depth, is_flat_list, leaves, refuse_endless, split
from ..arrays.tables import frame_library_of, table_library_of
from ..arrays.to_numpy import densified, labels_beside_values, leaf_to_host
from ..backends.onnx.zipmap import is_zipmap, labels_of, zipmap_matrix
from ..errors import PerfguardError
from ..wording import brief, count, some
from .tables import differing_indexes, opened

WHOLE = "output"  # the name of a value that is in no container
_PICK = " output; pick outputs with post="
_LONGEST_TUPLE = 16  # up to here, the numbers of a tuple are separate results, each with its own scale


class Unreadable:
    """Takes the place of a part of another process's output that could not be brought into this one."""

    def __init__(self, why: str) -> None:
        self.why = why


class Changed(NamedTuple):
    """What is known about a pair of leaves that a call has changed. Each tuple has an entry for each side."""

    before: tuple[Any, Any]
    by: tuple[bool, bool]
    output: str = ""  # If it was also returned, this is its name as an output.


class InTable(NamedTuple):
    """The two outermost tables that a pair of leaves is part of."""

    path: str
    tables: tuple[Any, Any]
    list_ends: tuple[Array, ...] = ()  # If the leaves are items of lists, each level has these, from the inside out.

    @property
    def is_frame(self) -> bool:
        return any(map(frame_library_of, self.tables))


class Pair(NamedTuple):
    path: str
    reference: Any = None
    candidate: Any = None
    problem: str = ""  # if set, the two cannot be paired
    position: int | None = 0  # of the top-level output that it is part of
    among: str = ""  # For a key that only one side has, this names all such keys of its mapping.
    changed: Changed | None = None
    table: InTable | None = None

    @property
    def name(self) -> str:
        return self.path or WHOLE

    @property
    def group(self) -> str:
        """The name by which it is left out. Keys that come and go have no lasting name of their own."""
        return self.among or self.name


def _child(path: str, key: Any, is_name: bool) -> str:
    if is_name and isinstance(key, str):
        return f"{path}.{key}" if path else key
    return f"{path}[{key!r}]"


def has_own_equality(value: Any) -> bool:
    return any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])


def _node(value: Any, trusts_equality: bool = True) -> Node | None:
    if type(value) is list:
        return Node(value)
    if isinstance(value, np.ndarray | np.void) and value.dtype.names:
        return Node([value[name] for name in value.dtype.names], value.dtype.names)
    if node := split(value):
        return node
    if type(value) in SCALARS or hasattr(value, "shape") or callable(value):
        return None
    if isinstance(value, numbers.Number | Enum | str | bytes | set | frozenset | ModuleType):
        return None
    # An object with its own == may hold arrays, for which that raises or is too strict.
    slots = [
        name for kind in type(value).__mro__ for name, each in vars(kind).items() if inspect.ismemberdescriptor(each)
    ]
    has_slots = any("__slots__" in vars(kind) for kind in type(value).__mro__)
    fields = {name: getattr(value, name) for name in slots if has_slots and hasattr(value, name)}
    fields.update(getattr(value, "__dict__", {}))
    if not fields:
        return None
    has_equality = trusts_equality and has_own_equality(value)
    if has_equality and not any(isinstance(leaf, float) or hasattr(leaf, "shape") for leaf in leaves(fields)):
        return None
    return Node(list(fields.values()), list(fields))


def has_parts(value: Any) -> bool:
    """Whether ``align`` would take the value apart or convert it."""
    return _node(value) is not None or library_of(value) is not None or _host(value) is not value


def _stacked(value: Any, must: bool, depth: int = 0) -> Any:
    """A sequence of scalars, or of such sequences, as one array; of arrays too if it ``must``."""
    check_depth(depth)
    kinds = set(map(type, value))
    if not kinds:
        return np.empty(0) if must else None
    if kinds <= {list, tuple} and (must or tuple not in kinds):
        parts = [_stacked(value[0], must, depth + 1)]
        if parts[0] is None:
            return None
        parts += [_stacked(part, must, depth + 1) for part in value[1:]]
    elif all(kind in SCALARS or issubclass(kind, np.generic) for kind in kinds):
        if len(kinds) > 1 and not must:
            return None
        whole = np.array(value)
        # numpy would round huge integers, turn numbers beside strings into text, and drop trailing NULs.
        has_huge = whole.dtype.kind == "f" and int in kinds and bool((np.abs(whole) >= 2**53).any())
        return np.array(value, object) if has_huge or whole.dtype.kind in "SU" else whole
    elif must:
        parts = [leaf_to_host(part) for part in value]
        if not any(hasattr(part, "shape") or _node(part) for part in parts):
            return np.fromiter(parts, object)  # dates, say
    else:
        return None
    if not all(type(part) is np.ndarray or isinstance(part, np.generic) for part in parts):
        return None
    most_kinds = 2 if must else 1
    if len({part.shape for part in parts}) > 1 or len({part.dtype.kind for part in parts}) > most_kinds:
        return None
    return np.stack(parts)


def _describe(value: Any, node: Node | None) -> str:
    if node:
        inside = some(node.names) if node.names else count(len(node.children), "item")
        return f"{'ONNX outputs' if isinstance(value, Outputs) else type(value).__name__} ({inside})"
    return f"an array of shape {tuple(value.shape)}" if getattr(value, "shape", ()) else brief(value, 30)


def _like(value: Any, node: Node, other: Any) -> Any:
    """The container in the form of ``other``, which is a leaf; ``None`` if it has none."""
    if node.names is not None and not isinstance(value, Outputs):
        return None
    if is_zipmap(value):
        return zipmap_matrix(value)
    only = node.children[0] if len(node.children) == 1 else None
    if isinstance(value, Outputs) or other is None:
        return only
    stacked = _stacked(node.children, must=True)
    if only is not None and type(only) not in SCALARS and getattr(stacked, "shape", None) != np.shape(other):
        return only
    return stacked


def _tables(path: str, reference: Any, candidate: Any, depth: int) -> Iterator[Pair]:
    if indexes := differing_indexes(reference, candidate):
        in_index = InTable(path, (reference, candidate))
        yield from (pair._replace(table=in_index) for pair in align(*indexes, _child(path, "index", True), depth + 1))
    one, other, problem, are_exact_columns, ends = opened(reference, candidate)
    for pair in (
        [Pair(path, one, other, problem)] if problem or are_exact_columns else align(one, other, path, depth + 1)
    ):
        list_ends = (*(pair.table.list_ends if pair.table else ()), *([] if ends is None else [ends]))
        yield pair._replace(table=InTable(path, (reference, candidate), list_ends))


def _placed(pairs: Iterable[Pair], parent: str, position: int) -> Iterator[Pair]:
    return (pair if parent else pair._replace(position=position) for pair in pairs)


def _gradients(reference: Mapping[str, Any], candidate: Mapping[str, Any], depth: int) -> Iterator[Pair]:
    """torch gives None where jax gives zeros."""
    for name in {**reference, **candidate}:
        one, other = reference.get(name), candidate.get(name)
        if isinstance(one, str) and other is None:
            pairs: Iterable[Pair] = [Pair(PREFIX + name, problem="the candidate has no parameter that clearly matches")]
        elif one is not None and other is None and np.any(densified(one)):
            pairs = [Pair(PREFIX + name, problem="the candidate gives no gradient; is it detached?")]
        elif (one is None) != (other is None):
            zeros = np.zeros_like(densified(other if one is None else one))
            pairs = align(zeros if one is None else one, zeros if other is None else other, PREFIX + name, depth + 1)
        else:
            pairs = align(one, other, PREFIX + name, depth + 1)
        yield from (pair._replace(position=None) for pair in pairs)


def _by_position(path: str, names: Any, ones: Sequence[Any], others: Sequence[Any], depth: int) -> Iterator[Pair]:
    for index, (one, other) in enumerate(zip(ones, others, strict=True)):
        child = _child(path, names[index] if names else index, bool(names))
        yield from _placed(align(one, other, child, depth + 1), path, index)


def _containers(path: str, reference: Any, candidate: Any, ones: Node, others: Node, depth: int) -> Iterator[Pair]:
    from_onnx = isinstance(reference, Outputs) or isinstance(candidate, Outputs)
    if (
        ones.names is not None
        and others.names is not None
        and not (from_onnx and set(ones.names).isdisjoint(others.names))
    ):
        wanted, got = (dict(zip(node.names or (), node.children, strict=True)) for node in (ones, others))
        for index, name in enumerate({**wanted, **got}):
            if name in wanted and name in got:
                yield from _placed(align(wanted[name], got[name], _child(path, name, True), depth + 1), path, index)
            # ONNX cannot return None, and a model output leaves such a field out.
            elif wanted.get(name, got.get(name)) is not None or not (from_onnx or _has_fields(reference, candidate)):
                side = "reference" if name in wanted else "candidate"
                yield Pair(
                    _child(path, name, True),
                    problem=f"only the {side} has this{'' if path.startswith(CHANGE) else _PICK}",
                    position=index,
                    among=_child(path, "*", True),
                )
        return
    names = ones.names or others.names
    if from_onnx:
        flat = [
            list(value)
            if isinstance(value, Outputs)
            else [leaf for leaf in leaves(value, is_zipmap) if leaf is not None]
            for value in (reference, candidate)
        ]
        if len(flat[0]) == len(flat[1]) and len(ones.children) != len(others.children):
            names = next(value.names for value in (reference, candidate) if isinstance(value, Outputs))
            yield from _by_position(path, names, flat[0], flat[1], depth)
            return
    is_ordered = from_onnx or all(
        node.names is None or isinstance(value, tuple) for value, node in ((reference, ones), (candidate, others))
    )
    if is_ordered and len(ones.children) == len(others.children):
        yield from _by_position(path, names, ones.children, others.children, depth)
    else:
        yield _unpaired(path, reference, candidate)


def _has_fields(*values: Any) -> bool:
    return any(dataclasses.is_dataclass(value) for value in values)


def _unpaired(path: str, reference: Any, candidate: Any) -> Pair:
    wanted, got = (_describe(value, _node(value)) for value in (reference, candidate))
    has_several = any(isinstance(value, Outputs) and len(value) > 1 for value in (reference, candidate))
    fix = "; pick those to compare with load(..., outputs=[...])" * has_several
    return Pair(path, problem=f"the reference is {wanted}, the candidate {got}{fix}")


def _as_arrays(reference: Any, candidate: Any) -> tuple[Any, Any] | None:
    """Two plain sequences that are really arrays."""
    both = (reference, candidate)
    if not all(type(value) in (list, tuple) for value in both):
        return None
    if all(type(value) is tuple and len(value) <= _LONGEST_TUPLE for value in both):
        return None
    if is_zipmap(reference) and is_zipmap(candidate) and set(labels_of(reference)) == set(labels_of(candidate)):
        return zipmap_matrix(reference), zipmap_matrix(candidate, labels_of(reference))
    one = _stacked(reference, must=False)
    other = None if one is None else _stacked(candidate, must=False)
    return None if other is None else (one, other)


def _host(value: Any) -> Any:
    if isinstance(value, range | array.array | memoryview):
        return np.asarray(value)
    if split(value):
        return value
    if labels := labels_beside_values(host := leaf_to_host(value)):
        raise PerfguardError(
            f"a {type(value).__name__} of {type(value).__module__.partition('.')[0]} has {labels}, "
            "which a plain array would lose. "
            "Turn it into a table of pandas, polars or Arrow, or into arrays, with post= or adapt()."
        )
    return host


def _is_mixed(node: Node, other: Any) -> bool:
    """A count beside a float, say: stacking them would give the count a float's tolerance."""
    kinds = {
        np.asarray(child).dtype.kind for child in node.children[:_LONGEST_TUPLE] if isinstance(child, numbers.Number)
    }
    is_row = isinstance(other, np.ndarray) and other.shape == (len(node.children),)
    return is_row and node.names is None and len(kinds) > 1


def align(reference: Any, candidate: Any, path: str = "", depth: int = 0) -> Iterator[Pair]:
    if type(reference) is type(candidate) is np.ndarray and not (reference.dtype.names or candidate.dtype.names):
        yield Pair(path, reference, candidate)
        return
    check_depth(depth)
    if not depth:
        for value in (reference, candidate):
            refuse_endless(value, lambda each: None if is_flat_list(each) else _node(each))
    if isinstance(reference, Differentiated) and isinstance(candidate, Differentiated):
        yield from align(reference.output, candidate.output, path, depth + 1)
        yield from _gradients(reference.gradients, candidate.gradients, depth)
        return
    if isinstance(reference, Unreadable):
        yield Pair(path, reference, candidate)
        return
    reference, candidate = _host(reference), _host(candidate)
    if table_library_of(reference) or table_library_of(candidate):
        yield from _tables(path, reference, candidate, depth)
        return
    if arrays := _as_arrays(reference, candidate):
        yield Pair(path, *arrays)
        return
    # A class that a function defines comes from another process as a copy, whose instances never equal its own.
    kinds = type(reference), type(candidate)
    are_copies = kinds[0] is not kinds[1] and len({(kind.__module__, kind.__name__) for kind in kinds}) == 1
    ones, others = _node(reference, not are_copies), _node(candidate, not are_copies)
    for value, other in ((reference, candidate), (candidate, reference)):
        # A model's only output may itself be a list, such as a ZipMap.
        if (
            isinstance(value, Outputs)
            and len(value) == 1
            and type(other) is list
            and (len(other) != 1 or is_zipmap(other))
        ):
            unwrapped = (value[0], other) if value is reference else (other, value[0])
            yield from align(unwrapped[0], unwrapped[1], path or value.names[0], depth + 1)
            return
    if ones and others:
        yield from _containers(path, reference, candidate, ones, others, depth)
    elif ones and type(reference) is tuple and _is_mixed(ones, candidate):
        yield from _by_position(path, None, ones.children, list(candidate), depth)
    elif ones and (same := _like(reference, ones, candidate)) is not None:
        yield from align(same, candidate, path, depth + 1)
    elif others and (same := _like(candidate, others, reference)) is not None:
        yield from align(reference, same, path, depth + 1)
    elif ones or others or (reference is None) != (candidate is None):
        yield _unpaired(path, reference, candidate)
    elif callable(reference) or callable(candidate):
        raise PerfguardError(
            f"{path or 'the output'} is a function or a model, which cannot be compared. Drop it with post=."
        )
    else:
        yield Pair(path, reference, candidate)

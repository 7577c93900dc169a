"""Outside pairs from torch: OpInfo against numpy, and its refs and decompositions against eager."""

import itertools
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from outside_pairs import Pair, Side, seed_for
from torch._decomp import decomposition_table
from torch.testing._internal.common_device_type import onlyCUDA
from torch.testing._internal.common_methods_invocations import op_db, python_ref_db
from torch.testing._internal.common_utils import torch_to_numpy_dtype_dict
from torch.testing._internal.opinfo.core import OpInfo, SampleInput, SpectralFuncInfo, UnaryUfuncInfo
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from pytest_perfguard import get_backend

_FIRST_SAMPLES = 8
_MOST_ELEMENTS = 5000


def _tensors(value: object) -> list[torch.Tensor]:
    return [each for each in tree_leaves(value) if isinstance(each, torch.Tensor)]


def _size(value: object) -> int:
    return sum(each.numel() for each in _tensors(value))


def _samples(op: OpInfo, dtype: torch.dtype, seed: int) -> list[SampleInput]:
    """The first few samples, led by the largest that is small and has no empty tensor. More arguments break a tie."""
    for set_seed in (torch.manual_seed, np.random.seed, random.seed):
        set_seed(seed_for(op.full_name, seed))

    def rank(sample: SampleInput) -> tuple[bool, int, int]:
        leaves = tree_leaves((sample.input, sample.args, sample.kwargs))
        tensors = _tensors(leaves)
        fits = _size(tensors) <= _MOST_ELEMENTS and all(each.numel() for each in tensors)
        return fits, _size(tensors) if fits else -_size(tensors), len(leaves)

    # `op.sample_inputs` would put its own seed in place of ours.
    samples = itertools.islice(op.sample_inputs_func(op, "cpu", dtype, False), _FIRST_SAMPLES)
    return sorted(samples, key=rank, reverse=True)


def _sample(op: OpInfo, dtype: torch.dtype, seed: int) -> SampleInput | None:
    return next(iter(_samples(op, dtype, seed)), None)


def _is_usable(op: OpInfo) -> bool:
    """OpInfo flags the ops that need a GPU or return uninitialised memory, and wraps the random ones in a seed."""
    op = getattr(op, "torch_opinfo", op)
    names = getattr(getattr(op.op, "__code__", None), "co_names", ())
    return not op.has_nondeterministic_output and "wrapper_set_seed" not in names and onlyCUDA not in op.decorators


def _usual_dtype(op: OpInfo) -> torch.dtype | None:
    supported = op.supported_dtypes("cpu")
    return next((each for each in (torch.float32, torch.int64, torch.complex64) if each in supported), None)


def _numpy_ref(op: OpInfo, sample: SampleInput, dtype: torch.dtype) -> Side:
    """The op's `ref`, which has numpy's names for keywords and dtypes but takes its mask as a tensor."""
    names = {}
    if isinstance(op, UnaryUfuncInfo):
        names = dict(zip(*op.sample_kwargs("cpu", dtype, sample.input), strict=False))
    if isinstance(op, SpectralFuncInfo):
        names = {"dim": "axes" if op.name[-1] in "2n" else "axis"}

    def reference(*args: Any, **kwargs: Any) -> Any:
        kwargs = {names.get(key, key): value for key, value in kwargs.items()}
        if isinstance(kwargs.get("mask"), np.ndarray):
            kwargs["mask"] = torch.from_numpy(kwargs["mask"].copy())
        args, kwargs = tree_map_only(torch.dtype, torch_to_numpy_dtype_dict.get, (args, kwargs))
        return op.ref(*args, **kwargs)

    return reference


def _accepts(reference: Side, sample: SampleInput) -> bool:
    args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.numpy, ((sample.input, *sample.args), sample.kwargs))
    try:
        reference(*args, **kwargs)
    except (RuntimeError, TypeError, ValueError):
        return False
    return True


def opinfo_pairs(seed: int) -> Iterator[Pair]:
    for op in op_db:
        dtype = _usual_dtype(op)
        if op.ref and dtype and _is_usable(op) and (samples := _samples(op, dtype, seed)):
            reference = _numpy_ref(op, samples[0], dtype)
            # Some refs lack an option that torch has, and a sample that uses it would check nothing.
            sample = next((each for each in samples if _accepts(reference, each)), samples[0])
            args = (sample.input, *sample.args)
            yield Pair("opinfo", op.full_name, get_backend("numpy").load(reference), op.op, args, sample.kwargs)


def _has_gradient(side: Side, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """No mark says this: a ref has a gradient only if it calls none of torch's prims."""

    def leaf(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.clone().requires_grad_(tensor.is_floating_point())

    args, kwargs = tree_map_only(torch.Tensor, leaf, (args, kwargs))
    try:
        outputs = [each for each in _tensors(side(*args, **kwargs)) if each.requires_grad]
        torch.autograd.backward(outputs, [torch.ones_like(each) for each in outputs])
    except (RuntimeError, ValueError):
        return False
    return any(each.is_floating_point() for each in outputs)


def _torch_pair(
    source: str, name: str, sides: tuple[Side, Side], args: tuple[Any, ...], kwargs: dict[str, Any], dtype: torch.dtype
) -> Pair:
    """Gradients are compared wherever both sides have them, which checks the float32 outputs too."""
    if dtype is torch.bfloat16:
        return Pair(f"{source}-bfloat16", name, *sides, args, kwargs)
    grad = all(_has_gradient(side, args, kwargs) for side in sides)
    return Pair(f"{source}-grad" if grad else source, name, *sides, args, kwargs, grad)


def _also_in_bfloat16(name: str) -> bool:
    """Half of the ops keep the run short."""
    return seed_for(name, 0) % 2 == 0


def ref_pairs(seed: int) -> Iterator[Pair]:
    for op in filter(_is_usable, python_ref_db):
        name = op.full_name.removeprefix("_refs.")
        narrow = torch.bfloat16 in op.supported_dtypes("cpu") and _also_in_bfloat16(name)
        for dtype in (_usual_dtype(op), narrow and torch.bfloat16):
            if dtype and (sample := _sample(op, dtype, seed)):
                args = (sample.input, *sample.args)
                yield _torch_pair("refs", name, (op.torch_opinfo.op, op.op), args, sample.kwargs, dtype)


class _Calls(TorchDispatchMode):
    """Decompositions have no samples of their own, so this notes the aten calls that OpInfo's samples lead to."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, tuple[Any, ...], dict[str, Any]]] = []

    def __torch_dispatch__(
        self, func: Any, types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if _has_own_decomposition(func):
            self.calls.append((func, *tree_map_only(torch.Tensor, torch.clone, (args, kwargs or {}))))
        return func(*args, **(kwargs or {}))


def _has_own_decomposition(func: Any) -> bool:
    """The table also holds the refs, which are a source of their own, and in-place twins of other entries."""
    if func not in decomposition_table or func._schema.is_mutable or torch.Tag.nondeterministic_seeded in func.tags:
        return False
    return decomposition_table[func].__module__.startswith("torch._decomp") and "empty" not in func.name()


def decomposition_pairs(seed: int) -> Iterator[Pair]:
    for dtype in (torch.float32, torch.bfloat16):
        calls: dict[Any, tuple[tuple[Any, ...], dict[str, Any]]] = {}
        for op in filter(_is_usable, op_db):
            if dtype not in op.supported_dtypes("cpu") or not (sample := _sample(op, dtype, seed)):
                continue
            if any(each.layout != torch.strided for each in _tensors((sample.input, sample.args))):
                continue
            with _Calls() as mode:
                op(sample.input, *sample.args, **sample.kwargs)
            for func, args, kwargs in mode.calls:
                if func not in calls or _size(calls[func]) < _size((args, kwargs)) <= _MOST_ELEMENTS:
                    calls[func] = args, kwargs
        for func, (args, kwargs) in calls.items():
            name = func.__name__.removesuffix(".default")
            if dtype is torch.float32 or _also_in_bfloat16(name):
                yield _torch_pair("decomp", name, (func, decomposition_table[func]), args, kwargs, dtype)

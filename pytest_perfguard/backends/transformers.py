"""transformers' caches of keys and values, as containers of their tensors."""

import copy
from collections.abc import Mapping
from typing import Any

from transformers import cache_utils

from ..arrays.libraries import Containers

_KINDS = ("Cache", "CacheLayerMixin", "LinearAttentionCacheLayerMixin")
# Every other attribute counts as state, so that none of a kind of cache that we do not know goes uncompared.
_SETTINGS = (
    "device",
    "dtype",
    "is_updated",
    "layer_class_to_replicate",
    "prefetch_stream",
    "sliding_window",
    "_sliding_window_tensor",
)


class Caches(Containers):
    types = tuple(getattr(cache_utils, name) for name in _KINDS if hasattr(cache_utils, name))

    def parts_of(self, value: Any) -> dict[str, Any]:
        parts = {name: part for name, part in vars(value).items() if name not in _SETTINGS and type(part) is not bool}
        # A list would count as the rows of a batch.
        return {name: tuple(part) if type(part) is list else part for name, part in parts.items()}

    def with_parts(self, like: Any, parts: Mapping[str, Any]) -> Any:
        clone = copy.copy(like)
        vars(clone).update({name: each.copy() for name, each in vars(like).items() if type(each) in (dict, list)})
        for name, part in parts.items():
            was_a_list = type(part) is tuple and type(vars(like).get(name)) is not tuple
            vars(clone)[name] = list(part) if was_a_list else part
        # It makes tensors of its own on this device.
        if hasattr(like, "device") and type(device := getattr(parts.get("keys"), "device", None)) is type(like.device):
            clone.device = device
        return clone


CONTAINERS = Caches()

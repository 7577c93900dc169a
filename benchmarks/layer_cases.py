"""Models with one planted bug each, and the module that holds it. The labels are model-made."""

import copy
import logging
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
import transformers
from torch import nn


class Bug(NamedTuple):
    name: str
    module: str  # the path of the one that is changed; with * for each layer, the first is the right answer
    plant: Callable[[Any], object]


def setting(name: str, value: object) -> Callable[[Any], None]:
    return lambda module: setattr(module, name, value)


def computing(forward: Callable[[Any, Any], Any]) -> Callable[[Any], None]:
    """Through a subclass, so that the module keeps its place and its weights."""

    def plant(module: Any) -> None:
        kind = type(module)
        module.__class__ = type(kind.__name__, (kind,), {"forward": forward})

    return plant


def weights(change: Callable[[Any], Any], name: str = "weight") -> Callable[[Any], None]:
    return lambda module: setattr(getattr(module, name), "data", change(getattr(module, name).data).contiguous())


def _one_row_off(weight: Any) -> Any:
    weight[3] = weight[4]
    return weight


def _forgets_the_residual(self: Any, hidden: Any, residual: Any) -> Any:
    return self.LayerNorm(self.dense(hidden))


def _halves_the_residual(self: Any, hidden: Any) -> Any:
    return self.activation(self.layer(hidden) + 0.5 * self.shortcut(hidden))


def _unbiased_norm(self: Any, x: Any) -> Any:
    return (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True) + self.eps).sqrt() * self.weight + self.bias


QUICK_GELU = computing(lambda _, x: x * torch.sigmoid(1.702 * x))
TRANSFORMER = [
    Bug("another activation", "encoder.layer.2.intermediate.intermediate_act_fn", QUICK_GELU),
    Bug("ReLU in each layer", "encoder.layer.*.intermediate.intermediate_act_fn", computing(lambda _, x: x.relu())),
    Bug("a dropped bias", "encoder.layer.1.intermediate.dense", setting("bias", None)),
    Bug("a dropped bias in attention", "encoder.layer.3.attention.self.value", setting("bias", None)),
    Bug("a transposed weight", "encoder.layer.0.attention.self.key", weights(lambda weight: weight.T)),
    Bug("one wrong row of weights", "encoder.layer.2.output.dense", weights(_one_row_off)),
    Bug("epsilon", "encoder.layer.1.attention.output.LayerNorm", setting("eps", 1e-2)),
    Bug("variance over n - 1", "encoder.layer.3.output.LayerNorm", computing(_unbiased_norm)),
    Bug("the attention scale", "encoder.layer.2.attention.self", setting("scaling", 0.2)),
    Bug("the scale in each layer", "encoder.layer.*.attention.self", setting("scaling", 1.0)),
    Bug("no residual", "encoder.layer.1.output", computing(_forgets_the_residual)),
    Bug("positions off by one", "embeddings.position_embeddings", weights(lambda weight: weight.roll(1, 0))),
    Bug("a sigmoid at the end", "pooler.activation", computing(lambda _, x: x.sigmoid())),
]
_BLOCK = "resnet.encoder.stages.{}.layers.{}".format
RESNET = [
    Bug("a flipped kernel", "resnet.embedder.embedder.convolution", weights(lambda weight: weight.flip(2, 3))),
    Bug("a transposed kernel", f"{_BLOCK(1, 1)}.layer.1.convolution", weights(lambda weight: weight.transpose(2, 3))),
    Bug("reflecting padding", f"{_BLOCK(0, 1)}.layer.0.convolution", setting("padding_mode", "reflect")),
    Bug("swapped channels", f"{_BLOCK(2, 0)}.shortcut.convolution", weights(lambda weight: weight.roll(1, 1))),
    Bug("batch norm's epsilon", f"{_BLOCK(1, 0)}.layer.0.normalization", setting("eps", 0.1)),
    Bug("a stale running mean", f"{_BLOCK(2, 1)}.layer.1.normalization", weights(torch.zeros_like, "running_mean")),
    Bug("a leaky ReLU", f"{_BLOCK(0, 0)}.layer.0.activation", computing(lambda _, x: nn.functional.leaky_relu(x, 0.1))),
    Bug("a clipped ReLU", f"{_BLOCK(2, 0)}.activation", computing(lambda _, x: x.clamp(0, 1))),
    Bug("average pooling", "resnet.embedder.pooler", computing(lambda _, x: nn.functional.avg_pool2d(x, 3, 2, 1))),
    Bug("ceil mode", "resnet.embedder.pooler", setting("ceil_mode", True)),
    Bug("half the residual", _BLOCK(1, 1), computing(_halves_the_residual)),
    Bug("max pooling at the end", "resnet.pooler", computing(lambda _, x: x.amax((2, 3), keepdim=True))),
    Bug("the classifier's bias", "classifier.1", setting("bias", None)),
]
DECODER = [
    Bug("another activation", "model.layers.1.mlp.act_fn", computing(lambda _, x: nn.functional.gelu(x))),
    Bug(
        "a linear gate",
        "model.layers.2.mlp",
        computing(lambda self, x: self.down_proj(self.act_fn(self.gate_proj(x)) + self.up_proj(x))),
    ),
    Bug("epsilon", "model.layers.0.post_attention_layernorm", setting("variance_epsilon", 1e-2)),
    Bug("epsilon in each layer", "model.layers.*.input_layernorm", setting("variance_epsilon", 1e-2)),
    Bug("the rotary base", "model.rotary_emb", weights(lambda frequencies: frequencies**1.2, "inv_freq")),
    Bug(
        "interleaved heads",
        "model.layers.2.self_attn.q_proj",
        weights(lambda weight: torch.cat([weight[::2], weight[1::2]])),
    ),
    Bug("a weight off by 2%", "model.layers.0.mlp.down_proj", weights(lambda weight: weight * 1.02)),
    Bug("a transposed weight", "model.layers.1.self_attn.o_proj", weights(lambda weight: weight.T)),
    Bug("the attention scale", "model.layers.1.self_attn", setting("scaling", 0.1)),
    Bug("a gain of 1 + w", "model.norm", weights(lambda weight: weight + 1)),
    Bug("one wrong token", "lm_head", weights(_one_row_off)),
]


def with_random_weights(model: Any) -> Any:
    """The usual start, with biases of 0 and gains of 1, would hide most bugs."""
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            tensor.normal_(0, 1.3 / math.sqrt(tensor[0].numel()))
        elif tensor.is_floating_point():
            tensor.uniform_(0.6, 1.4) if name.endswith(("weight", "var")) else tensor.normal_(0, 0.2)
    return model.eval()


class Family(NamedTuple):
    name: str
    model: Any
    inputs: dict[str, Any]
    bugs: list[Bug]

    def with_bug(self, bug: Bug) -> Any:
        model = copy.deepcopy(self.model)
        paths = dict.fromkeys(bug.module.replace("*", str(layer)) for layer in range(3))
        for path in paths:
            bug.plant(model.get_submodule(path))
        return model


def families() -> Iterator[Family]:
    torch.manual_seed(0)
    sizes = {"vocab_size": 100, "hidden_size": 32, "num_attention_heads": 4, "intermediate_size": 64}
    mask = (torch.arange(12) < torch.tensor([[12], [9], [5]])).long()
    tokens = {"input_ids": torch.randint(100, (3, 12)), "attention_mask": mask}
    bert = transformers.BertModel(transformers.BertConfig(num_hidden_layers=4, use_cache=False, **sizes))
    yield Family("transformer", with_random_weights(bert), tokens, TRANSFORMER)
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16, 24], depths=[2, 2, 2], layer_type="basic", num_labels=10
    )
    resnet = transformers.ResNetForImageClassification(config)
    yield Family("ResNet", with_random_weights(resnet), {"pixel_values": torch.randn(2, 3, 64, 64)}, RESNET)
    config = transformers.LlamaConfig(num_hidden_layers=3, num_key_value_heads=2, use_cache=False, **sizes)
    yield Family("decoder", with_random_weights(transformers.LlamaForCausalLM(config)), tokens, DECODER)


def exported(model: Any, inputs: dict[str, Any]) -> Any:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.onnx.export(model, kwargs=inputs, dynamo=True, verbose=False).model_proto


def without_names(proto: Any) -> Any:
    """As a converter leaves it that knows nothing of torch. Inputs and outputs keep theirs."""
    proto = copy.deepcopy(proto)
    kept, names = {"", *(each.name for each in (*proto.graph.input, *proto.graph.output))}, {}

    def renamed(name: str) -> str:
        return name if name in kept else names.setdefault(name, f"t{len(names)}")

    del proto.graph.value_info[:]
    for tensor in proto.graph.initializer:
        tensor.name = renamed(tensor.name)
    for node in proto.graph.node:
        node.name, node.input[:], node.output[:] = "", list(map(renamed, node.input)), list(map(renamed, node.output))
        del node.metadata_props[:]
    return proto


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv, self.norm = nn.Conv2d(12, 12, 3, padding=1, groups=12), nn.GroupNorm(3, 12)
        self.up, self.act, self.down = nn.Conv2d(12, 24, 1), nn.GELU(), nn.Conv2d(24, 12, 1)

    def forward(self, x: Any) -> Any:
        return x + self.down(self.act(self.up(self.norm(self.conv(x)))))


class Mixer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.blocks = nn.Conv2d(3, 12, 3, stride=2, padding=1), nn.Sequential(*(Block() for _ in range(3)))
        self.pool, self.flatten, self.head = nn.AvgPool2d(3, 2, 1), nn.Flatten(), nn.Linear(12 * 4 * 5, 7)

    def forward(self, x: Any) -> Any:
        return self.head(self.flatten(self.pool(self.blocks(self.stem(x)))))


JAX_BUGS = {
    "SAME padding": "stem",
    "an untransposed kernel": "blocks.1.conv",
    "tanh GELU": "blocks.0.act",
    "a SiLU": "blocks.2.act",
    "epsilon": "blocks.1.norm",
    "groups by stride": "blocks.2.norm",
    "a dropped bias": "blocks.0.down",
    "no residual": "blocks.1",
    "padding left out of the mean": "pool",
    "flattened with channels last": "flatten",
    "a transposed head": "head",
}


def jax_port(model: Mixer, bug: str | None) -> Callable[[Any], Any]:
    """With channels last, as is usual there."""
    params = {name: jnp.asarray(value.numpy()) for name, value in model.state_dict().items()}

    def has(name: str, path: str) -> bool:
        return bug == name and (JAX_BUGS[name] == path or name == "tanh GELU")

    def conv(x: Any, path: str, stride: int = 1) -> Any:
        kernel = params[f"{path}.weight"].transpose(
            (3, 2, 1, 0) if has("an untransposed kernel", path) else (2, 3, 1, 0)
        )
        padding = "SAME" if has("SAME padding", path) else [(len(kernel) // 2,) * 2] * 2
        layouts, groups = ("NHWC", "HWIO", "NHWC"), x.shape[-1] // kernel.shape[2]
        x = jax.lax.conv_general_dilated(x, kernel, (stride, stride), padding, None, None, layouts, groups)
        return x if has("a dropped bias", path) else x + params[f"{path}.bias"]

    def norm(x: Any, path: str) -> Any:
        shape, axes = ((4, 3), (1, 2, 3)) if has("groups by stride", path) else ((3, 4), (1, 2, 4))
        groups = jax.nn.standardize(
            x.reshape(*x.shape[:3], *shape), axes, epsilon=1e-2 if has("epsilon", path) else 1e-5
        )
        return groups.reshape(x.shape) * params[f"{path}.weight"] + params[f"{path}.bias"]

    def port(x: Any) -> Any:
        x = conv(x.transpose(0, 2, 3, 1), "stem", 2)
        for path in (f"blocks.{number}" for number in range(3)):
            y = conv(norm(conv(x, f"{path}.conv"), f"{path}.norm"), f"{path}.up")
            y = jax.nn.silu(y) if has("a SiLU", f"{path}.act") else jax.nn.gelu(y, has("tanh GELU", path))
            y = conv(y, f"{path}.down")
            x = y if has("no residual", path) else x + y
        window = 0.0, jax.lax.add, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0))
        counts = jax.lax.reduce_window(jnp.ones_like(x), *window) if has("padding left out of the mean", "pool") else 9
        x = jax.lax.reduce_window(x, *window) / counts
        x = (x if has("flattened with channels last", "flatten") else x.transpose(0, 3, 1, 2)).reshape(len(x), -1)
        weight = params["head.weight"]
        return x @ (weight.reshape(-1, 7) if has("a transposed head", "head") else weight.T) + params["head.bias"]

    return jax.jit(port)


def mixer() -> tuple[Mixer, Any]:
    torch.manual_seed(0)
    return with_random_weights(Mixer()), np.random.default_rng(0).standard_normal((2, 3, 16, 20), np.float32)

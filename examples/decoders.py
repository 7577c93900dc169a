"""Real decoders against their exports, caches included. This downloads about 600 MB:

pytest examples/decoders.py
"""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

pytestmark = pytest.mark.perfguard(backends=["onnxruntime", "openvino"])


@pytest.fixture(scope="module")
def gpt2():
    return AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")


@pytest.fixture(scope="module")
def prompt():
    return AutoTokenizer.from_pretrained("distilbert/distilgpt2")("The cat sat on the", return_tensors="pt")


def test_prefill(perfguard, gpt2, prompt):
    perfguard.compare(gpt2, perfguard.backend.load(gpt2), kwargs=prompt, measure=True)


def test_decoding_step(perfguard, gpt2, prompt):
    with torch.no_grad():
        before = gpt2(**prompt)
    step = {"input_ids": before.logits[:, -1:].argmax(-1), "cache": before.cache}
    perfguard.compare(gpt2, perfguard.backend.load(gpt2, dynamic={"cache": [2]}), kwargs=step, measure=True)


def test_t5(perfguard):
    model = AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    tokens = AutoTokenizer.from_pretrained("google-t5/t5-small")(
        "translate English to German: Hello", return_tensors="pt"
    )
    perfguard.compare(model, perfguard.backend.load(model), kwargs={**tokens, "decoder_input_ids": torch.tensor([[0]])})

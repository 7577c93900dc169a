"""A dataset, a generation loop and a training run, each with an honest port and a bug. This downloads about 600 MB:

pytest examples/many_cases.py -s
"""

import copy
import itertools

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from pytest_perfguard import PerfguardFailure, calls_to, case

SENTIMENT, GPT2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "distilbert/distilgpt2"
SUBJECTS = "film", "plot", "acting", "music", "ending", "hotel", "soup", "service", "book", "journey"
VERDICTS = (
    *("wonderful", "a delight", "better than I hoped", "worth the wait", "never dull"),
    *("dreadful", "a waste of time", "worse than I feared", "hard to sit through", "never good"),
    *("long", "about average", "what it was", "not bad, and not good", "quiet"),
    *("odd but honest", "slow, then sudden", "cheap", "familiar", "over by ten"),
)


def failure_of(perfguard, *args, **options):
    with pytest.raises(PerfguardFailure) as raised:
        perfguard.compare(*args, **options)
    print(f"\n{raised.value}")
    return raised.value


@pytest.fixture(scope="module")
def classifier():
    return AutoModelForSequenceClassification.from_pretrained(SENTIMENT)


@pytest.fixture(scope="module")
def sentences():
    tokenize = AutoTokenizer.from_pretrained(SENTIMENT)
    texts = (f"The {subject} was {verdict}." for subject, verdict in itertools.product(SUBJECTS, VERDICTS))
    return {text: case(**tokenize(text, return_tensors="pt")) for text in texts}


def in_int8(model, largest=127):
    """Round each linear layer's weights to 8 bits, with a scale for each row. A smaller ``largest`` clips them."""
    rounded = copy.deepcopy(model)
    for layer in rounded.modules():
        if isinstance(layer, nn.Linear):
            scale = layer.weight.data.abs().amax(1, keepdim=True) / 127
            layer.weight.data = (layer.weight.data / scale).round().clamp(-largest, largest) * scale
    return rounded


def test_int8(perfguard, classifier, sentences):
    int8 = torch.ao.quantization.quantize_dynamic(classifier, {nn.Linear})
    perfguard.compare(classifier, int8, cases=sentences, min_top1=0.95)


def test_int8_that_clips(perfguard, classifier, sentences):
    failure = failure_of(perfguard, classifier, in_int8(classifier, largest=31), cases=sentences, min_top1=0.95)
    assert failure.result.case in sentences


@pytest.fixture(scope="module")
def gpt2():
    return AutoModelForCausalLM.from_pretrained(GPT2)


@pytest.fixture(scope="module")
def prompt():
    return AutoTokenizer.from_pretrained(GPT2)("The cat sat on the", return_tensors="pt")


def generate(model, prompt):
    return model.generate(**prompt, max_new_tokens=24, do_sample=False)


@pytest.mark.perfguard(backends=["onnxruntime"])
def test_generation(perfguard, gpt2, prompt):
    steps = calls_to(gpt2, lambda: generate(gpt2, prompt))
    perfguard.compare(gpt2, perfguard.backend.load(gpt2, dynamic={"cache": [2]}), cases=steps)


@pytest.mark.perfguard(backends=["onnxruntime"])
def test_generation_with_late_positions_off_by_one(perfguard, gpt2, prompt):
    shifted, late = copy.deepcopy(gpt2), 9
    first = prompt["input_ids"].shape[1] + late - 1
    shifted.transformer.wpe.weight.data[first:-1] = gpt2.transformer.wpe.weight.data[first + 1 :]
    assert torch.equal(generate(shifted, prompt), generate(gpt2, prompt))

    steps = calls_to(gpt2, lambda: generate(gpt2, prompt))
    exported = perfguard.backend.load(shifted, dynamic={"cache": [2]})
    result = failure_of(perfguard, gpt2, exported, cases=steps, diagnosis_budget=90).result
    assert (result.case, result.layer) == (late, "transformer.wpe")


def training_step(attention, **settings):
    def step(model, optimiser, x, y):
        optimiser.param_groups[0].update(settings)
        optimiser.zero_grad()
        with sdpa_kernel(attention):
            nn.functional.mse_loss(model(x), y).backward()
        optimiser.step()

    return step


PLAIN_STEP = training_step(SDPBackend.MATH)


def training():
    torch.manual_seed(0)
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True), 2)
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.1)
    for x, y in torch.randn(20, 2, 8, 16, 32):
        yield model, optimiser, x, y  # Each side gets its own copy, so errors do not build up.
        PLAIN_STEP(model, optimiser, x, y)


def test_fused_training(perfguard):
    perfguard.compare(PLAIN_STEP, training_step(SDPBackend.FLASH_ATTENTION, fused=True), cases=training())


def test_fused_training_without_weight_decay(perfguard):
    fused = training_step(SDPBackend.FLASH_ATTENTION, fused=True, weight_decay=0)
    failure = failure_of(perfguard, PLAIN_STEP, fused, cases=training())
    assert failure.result.case == 0 and "change of model.layers.0" in str(failure)

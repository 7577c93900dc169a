"""transformers' decoders, with their caches in and out, in tiny configurations."""

import copy

import numpy as np
import pytest
import torch
import transformers
from helpers import batch_vs_loop, bundle_of, compare, compare_assertion, load

from pytest_perfguard import diff, load_bundle
from pytest_perfguard.cli import main
from pytest_perfguard.results import outputs_of

PROMPT, NEXT = torch.tensor([[1, 2, 3, 4], [7, 8, 9, 3]]), torch.tensor([[5], [6]])


def gpt2():
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=50, n_embd=8, n_layer=2, n_head=2, initializer_range=0.3)
    return transformers.GPT2LMHeadModel(config).eval()


def cache_after(model, *args, **kwargs):
    with torch.no_grad():
        return model(*args, **kwargs).cache


def test_one_export_serves_every_step_and_the_users_cache_stays_as_it_was():
    model = gpt2()
    exported = load("onnxruntime", model, dynamic={"input_ids": [0], "cache": [0, 2]})
    past = first = cache_after(model, PROMPT)
    for length in (5, 6, 7):
        step = {"input_ids": NEXT, "cache": past}
        outcome = compare(model, exported, kwargs=step, measure=length == 5, budget=0.2)
        assert not outcome.failed, outcome.message
        assert len(outputs_of(outcome.diff)) == 5
        past = exported(**step).cache
        assert (type(past), type(past.layers[0].keys), past.layers[1].values.shape[2]) == (
            type(first),
            np.ndarray,
            length,
        )
    assert first.get_seq_length() == 4


def test_a_fault_that_shows_only_in_the_cache_is_found_and_replays(tmp_path):
    model = gpt2()

    def forgetful(**step):
        output = model(**step)
        output.cache.layers[1].values[:, :, -1] = 0
        return output

    step = {"input_ids": NEXT, "cache": cache_after(model, PROMPT)}
    written = bundle_of(compare_assertion(model, forgetful, kwargs=step), tmp_path)
    assert "cache.layers[1].values" in written.manifest["result"]["message"]
    assert load_bundle(written.path).kwargs["cache"].layers[0].keys.shape == (2, 2, 4, 4)
    assert main(["replay", "--trust", str(written.path)]) == 1


def test_rows_of_a_cache():
    model = gpt2()
    assert not batch_vs_loop(model, kwargs={"input_ids": NEXT, "cache": cache_after(model, PROMPT)}).failed


def test_an_encoder_and_decoder():
    config = transformers.T5Config(vocab_size=50, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    model = transformers.T5ForConditionalGeneration(config).eval()
    prefill = {"input_ids": PROMPT, "decoder_input_ids": PROMPT[:, :2]}
    for inputs in (prefill, {**prefill, "decoder_input_ids": NEXT, "cache": cache_after(model, **prefill)}):
        outcome = compare(model, load("onnxruntime", model), kwargs=inputs)
        assert not outcome.failed, outcome.message
        assert any("cross_attention_cache" in each.path for each in outputs_of(outcome.diff))


@pytest.mark.parametrize("kind", ["sliding", "static"])
def test_caches_that_count_their_length_or_are_written_in_place(kind):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.MistralConfig(
        vocab_size=50,
        num_hidden_layers=1,
        sliding_window=3 if kind == "sliding" else None,
        initializer_range=0.3,
        **sizes,
    )
    model = transformers.MistralForCausalLM(config).eval()
    past = cache_after(model, PROMPT, cache=transformers.StaticCache(config, 8) if kind == "static" else None)
    for _ in range(2):  # the shapes stay the same, and the position does not
        before, step = copy.deepcopy(past), {"input_ids": NEXT, "cache": past}
        outcome = compare(model, load("onnxruntime", model), kwargs=step)
        assert not outcome.failed, outcome.message
        assert diff(before, past, rtol=0, atol=0)
        past = cache_after(model, **step)
        assert not diff(before, past)


def test_a_model_that_once_gave_its_hidden_states_gives_them_in_a_replay_too(tmp_path, capsys):
    one = gpt2()
    other = copy.deepcopy(one)
    other.transformer.h[0].ln_2.eps = 1
    one(PROMPT, output_hidden_states=True)
    written = bundle_of(compare_assertion(one, other, PROMPT, kwargs={"output_hidden_states": True}), tmp_path)
    assert written.manifest["not_captured"] == []
    assert main(["replay", "--trust", str(written.path)]) == 1
    assert capsys.readouterr().out.count("equals the saved one") == 2

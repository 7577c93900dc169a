"""A real model in torch against its published fp32 and int8 ONNX files. This downloads about 200 MB:

pytest examples/minilm.py
"""

import pytest
from huggingface_hub import hf_hub_download
from transformers import AutoModel, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["The cat sat on the mat.", "Prices rose again in March.", "Hi", "How do I export a model to ONNX?"]


@pytest.mark.perfguard(backends=["onnxruntime"], measure=True)
@pytest.mark.parametrize(("file", "min_cosine"), [("model", None), ("model_quantized", 0.95)], ids=["fp32", "int8"])
def test_minilm(perfguard, file, min_cosine):
    tokens = AutoTokenizer.from_pretrained(NAME)(TEXTS, padding=True, return_tensors="pt")
    mask = tokens["attention_mask"].numpy()[..., None].astype("float32")
    onnx = perfguard.backend.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx"))

    def pooled(output):
        hidden = output if hasattr(output, "shape") else output["last_hidden_state"]
        return (hidden * mask).sum(axis=1) / mask.sum(axis=1)

    options = {"kwargs": tokens, "post": pooled, "min_cosine": min_cosine}
    perfguard.compare(AutoModel.from_pretrained(NAME), onnx, **options)
    perfguard.batch_vs_loop(onnx, **options)

"""Are the onnxruntime options and the batch size that we ship still near the fastest?"""

import numpy as np
import onnxruntime
import pytest
from skl2onnx import to_onnx
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

LEVELS = onnxruntime.GraphOptimizationLevel.__members__


@pytest.mark.perfguard(backends=["onnxruntime"], max_regret=2)
def test_shipped_settings(perfguard):
    images, digits = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    network = MLPClassifier(tol=0.01, random_state=0).fit(images, digits)
    model = to_onnx(network, images[:1], options={"zipmap": False}).SerializeToString()

    def build(level, arena, batch):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level, options.enable_cpu_mem_arena = LEVELS[level], arena
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        return lambda x: np.concatenate(
            [session.run(["probabilities"], {"X": x[start : start + batch]})[0] for start in range(0, len(x), batch)]
        )

    space = {"level": ["ORT_DISABLE_ALL", "ORT_ENABLE_ALL"], "arena": [False, True], "batch": [1, 16, 256, 2048]}
    perfguard.tune(build, space, images, chosen={"level": "ORT_ENABLE_ALL", "arena": True, "batch": 256})

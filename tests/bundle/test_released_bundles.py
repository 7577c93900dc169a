"""Bundles that a release wrote replay for ever. Never regenerate the archives; each bundle holds its test's source."""

import pytest

from pytest_perfguard import load_bundle
from pytest_perfguard.cli import main

A_DIFF = "check= returned a diff: candidate differs"
# For each, what only a faithful replay prints.
NAMING_OUR_OBJECTS = {
    "test_diff-0e40c331": A_DIFF,
    "test_diff_itself-7ea495dc": A_DIFF,
    "test_package-7e9b70fc": A_DIFF,
    "test_diff_object-6147f000": "the reference plus 2,",
    "test_result_object-f7313572": "the reference plus 1,",
    "test_backend_class-44e88e25": "the reference times 2,",
    "test_errors-11e1d68c": "the reference plus 3,",
    "test_caught_errors-f29838ef": "the reference plus 3,",
    "test_load_bundle-d8e48329": "the reference plus 1,",
}
OF_EACH_CHECK = {
    "test_compare_speed-42bf5cd3": "max_slowdown=2 required",
    "test_compare_memory-9aa54070": "max_memory_ratio=2 allowed",
    "test_batch_vs_loop-1699f26f": "batched call differs from loop",
    "test_scaling-14abec03": "max_exponent=0.8 allowed",
    "test_cold_start-2d1f9f85": "max_cold_ratio=5 allowed",
    "test_track-b3747daa": "tracked call raised IndexError",
    "test_tune-bbeec8ca": "max_slowdown=2 required",
    "test_tune_raises-c39db3e0": "setting row=7 raised IndexError",
}
# The pickles of the first two hold numpy 2's arrays, and the third needs onnxruntime.
NEEDING_MORE = [
    pytest.param("test_outputs_object-numpy-826a4bf2", "the reference times 2,", marks=pytest.mark.full_install),
    pytest.param("test_bundle_data-23ccfd8a", "the reference times -1,", marks=pytest.mark.full_install),
    pytest.param("test_no_namespace-onnxruntime-bb2d2903", "the reference plus 1,", marks=pytest.mark.full_install),
]


OF_0_3_0 = {
    "test_batch_vs_loop-aa1dd512": "rows depend on their batch-mates",
    "test_cold_start-73571992": "callable raised IndexError",
    "test_error_ratio-49a19ad0": "max_error_ratio=3",
    "test_gate_outputs-99520b4a": "current code differs from code at main",
    "test_gate_speed-afadb68b": "slower than the code at main",
    "test_memory-96c4ff88": "max_memory_ratio=2 allowed",
    "test_module_with_data-1a2ae42f": "the reference times 3,",
    "test_onnx_and_session-7f9151ae": "candidate (onnxruntime) differs from reference (onnxruntime)",
    "test_options-56403984": "atol=0.5",
    "test_raises-2650020d": "candidate raised IndexError",
    "test_runtime_options-7147d08c": "candidate (onnxruntime) differs from reference (onnxruntime)",
    "test_scaling-c022831b": "max_exponent=0.8 allowed",
    "test_speed-4d0b3225": "max_slowdown=2 required",
    "test_tune-f915cd00": "max_slowdown=2 required",
    "test_vary-88b6b514": "candidate differs from reference",
}
OF_0_3_0_WITH_FRAMEWORKS = {
    "test_gate_benchmark-c8e9f47b": "slower than the code at main",  # Its pickle holds numpy 2's arrays.
    "test_export-b216dc72": "candidate (onnxruntime) differs from reference (torch)",
    "test_gradients-9cec16e3": "grad of x",
    "test_table-af9a3ab2": "candidate differs from reference",
}

OF_0_4_0 = {
    "test_adapted-ca709764": "the reference times 5,",
    "test_batch-92a99b2e": "rows depend on their batch-mates",
    "test_change-75732288": "it changes x, which the reference leaves alone",
    "test_cold-fb446efd": "callable raised IndexError",
    "test_constrained-13fa9b70": "all values times 10, after constrain=",
    "test_gated_outputs-12eeead1": "current code differs from code at main",
    "test_gated_speed-caec7ec3": "slower than the code at main",
    "test_growth-9826a223": "max_exponent=0.8 allowed",
    "test_memory_limit-7d51528a": "max_memory_ratio=2 allowed",
    "test_named_cases-3f74fbe9": "on case 'large'",
    "test_overlap-860e024a": "candidate differs from reference",
    "test_random_state-781a7fc4": "candidate differs from reference",
    "test_recorded-f29b6167": "the reference times 7,",
    "test_secret-d281a199": "the secret in SAMPLE_TOKEN",
    "test_settings-aa02d8b3": "max_slowdown=2 required",
    "test_share_of_cases-5d172a20": "of which the worst is case 7",
    "test_snr-f92b5e58": "min_snr=60",
    "test_speed_of_cases-2686875f": "max_slowdown=2 required",
}
OF_0_4_0_WITH_FRAMEWORKS = {
    "test_buffers-d6ade793": "only 1 row of 9 differs: 3",
    "test_exported_cases-d0500a19": "candidate (onnxruntime) differs from reference (torch) on case 0",
    "test_frames-5799e452": "city='Rome'",
    "test_training-48ddd7e7": "model.0.weight.grad: the candidate is the reference times 2,",
}


def samples(release, plain, with_frameworks):
    return [
        *(pytest.param(release, *each, id=each[0]) for each in plain.items()),
        *(pytest.param(release, *each, id=each[0], marks=pytest.mark.full_install) for each in with_frameworks.items()),
    ]


def assert_replays(bundle, release, expected, capsys):
    data = load_bundle(bundle)
    assert data.manifest["environment"]["perfguard"] == release and data.args is not None
    status = main(["replay", "--trust", str(bundle)])
    output, errors = capsys.readouterr()
    assert (status, output.splitlines()[-1:]) == (1, ["The failure reproduces."]), output + errors
    assert expected in output
    return data, output


@pytest.mark.parametrize(("name", "expected"), [*NAMING_OUR_OBJECTS.items(), *OF_EACH_CHECK.items(), *NEEDING_MORE])
def test_one_of_0_2_0(released_bundles, capsys, name, expected):
    data, output = assert_replays(released_bundles / name, "0.2.0", expected, capsys)
    assert output.count("equals the saved one") == (0 if data.reference is None else 2)


@pytest.mark.parametrize(
    ("release", "name", "expected"),
    [*samples("0.3.0", OF_0_3_0, OF_0_3_0_WITH_FRAMEWORKS), *samples("0.4.0", OF_0_4_0, OF_0_4_0_WITH_FRAMEWORKS)],
)
def test_one_of_a_later_release(released_bundles, capsys, release, name, expected):
    data, output = assert_replays(released_bundles / name, release, expected, capsys)
    # A model's sums may be rounded in another way on another processor.
    agreeing = output.count("equals the saved one") + output.count("is within tolerance of the saved one")
    assert agreeing == (0 if data.reference is None else 2)
    assert all(path.is_file() for path in data.models.values())


def test_one_whose_code_was_not_captured_still_opens(released_bundles, capsys):
    bundle = released_bundles / "test_not_captured-e905be1f"
    assert (main(["show", str(bundle)]), main(["replay", "--trust", str(bundle)])) == (0, 2)
    assert "not captured: the candidate" in capsys.readouterr().err and load_bundle(bundle).reference == 1

"""Bundles that 0.2.0 wrote replay for ever. Never regenerate the archive; each bundle holds its test's source."""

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


@pytest.mark.parametrize(("name", "expected"), [*NAMING_OUR_OBJECTS.items(), *OF_EACH_CHECK.items(), *NEEDING_MORE])
def test_it_opens_and_replays(released_bundles, capsys, name, expected):
    data = load_bundle(released_bundles / name)
    assert data.manifest["environment"]["perfguard"] == "0.2.0"
    status = main(["replay", "--trust", str(released_bundles / name)])
    output, errors = capsys.readouterr()
    assert (status, output.splitlines()[-1:]) == (1, ["The failure reproduces."]), output + errors
    assert expected in output
    assert output.count("equals the saved one") == (0 if data.reference is None else 2)

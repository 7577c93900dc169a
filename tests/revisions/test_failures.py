import pytest

from pytest_perfguard.revisions.failures import failure_of


@pytest.mark.parametrize("path", ["/old/lib.py", r"C:\old\lib.py"])
def test_the_reason_for_a_missing_name_leaves_out_the_path(path):
    error = ImportError(f"cannot import name 'added' from 'lib' ({path})")
    assert failure_of(error) == ("no name", "ImportError: cannot import name 'added' from 'lib'")

import pytest


@pytest.fixture
def jax_on_the_cpu():
    """For examples whose costs and digits are those of a CPU."""
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices("cpu")[0]):
        yield

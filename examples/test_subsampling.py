"""Drawing 500 of N indices should not cost more as N grows. Through a full permutation, it does."""

import numpy as np
import pytest
import torch

from pytest_perfguard import PerfguardFailure

DRAWN = 500
caught = pytest.mark.xfail(raises=PerfguardFailure, strict=True, reason="the slow version is caught")
# threads= does not reach jax, whose speed therefore cannot be measured on a busy machine.
may_warn = pytest.mark.perfguard(on_inconclusive="warn")
pytestmark = pytest.mark.perfguard(threads=1)


def first_distinct(xp, draws):
    """Sampling without replacement, as long as DRAWN is far below N: draw twice too many, and drop repeats."""
    order = xp.argsort(draws, stable=True)
    ranked = draws[order]
    is_repeat = xp.concat([ranked[:1] < 0, ranked[1:] == ranked[:-1]])[xp.argsort(order)]
    return draws[xp.argsort(xp.astype(is_repeat, xp.int8), stable=True)[:DRAWN]]


@pytest.fixture
def samplers(perfguard_backend, request):
    xp = perfguard_backend.xp
    if perfguard_backend.name == "jax":
        import jax

        request.getfixturevalue("jax_on_the_cpu")
        key = jax.random.key(0)
        return {
            "permutation": jax.jit(lambda n: jax.random.permutation(key, n)[:DRAWN], static_argnums=0),
            "direct": jax.jit(lambda n: first_distinct(xp, jax.random.randint(key, (2 * DRAWN,), 0, n))),
        }
    if perfguard_backend.name == "torch":
        return {
            "permutation": lambda n: torch.randperm(n)[:DRAWN],
            "direct": lambda n: first_distinct(xp, torch.randint(n, (2 * DRAWN,))),
        }
    rng = np.random.default_rng(0)
    return {
        "permutation": lambda n: rng.permutation(n)[:DRAWN],
        "direct": lambda n: first_distinct(xp, rng.integers(n, size=2 * DRAWN)),
    }


@pytest.mark.perfguard(backends=["numpy", "torch", "jax"], max_exponent=0.3)
@pytest.mark.parametrize("method", [pytest.param("direct", marks=may_warn), pytest.param("permutation", marks=caught)])
def test_cost_does_not_grow(perfguard, samplers, method):
    perfguard.scaling(samplers[method], lambda n: (n,), sizes=[2_000, 10_000, 50_000])


@pytest.mark.perfguard(backends=["numpy", "torch", "jax"], min_speedup=2)
@may_warn
def test_direct_draw_is_valid_and_faster(perfguard, samplers):
    n = 200_000

    def both_are_samples(*draws):
        return all(len(set(draw)) == DRAWN and draw.min() >= 0 and draw.max() < n for draw in draws)

    perfguard.compare(samplers["permutation"], samplers["direct"], n, check=both_are_samples)


@pytest.mark.perfguard(backends=["jax"], max_slowdown=6, threads=None)
@pytest.mark.parametrize(
    "how", [pytest.param("given_rows", marks=may_warn), pytest.param("subsample_size", marks=caught)]
)
def test_subsampled_inference(perfguard, jax_on_the_cpu, how):
    """One SVI step for a normal mean. numpyro's subsample_size permutes all 10,000 points on every step."""
    numpyro = pytest.importorskip("numpyro")
    import jax
    from numpyro.distributions import Normal

    rng = np.random.default_rng(0)
    data = jax.numpy.asarray(rng.normal(3, 1, 10_000), "float32")

    def guide(rows):
        numpyro.sample("mean", Normal(numpyro.param("location", 0.0), 0.01))

    def step(how):
        def model(rows):
            mean = numpyro.sample("mean", Normal(0, 10))
            size = None if how == "all" else DRAWN
            given = {"data": rows} if how == "given_rows" else {}
            with numpyro.handlers.substitute(data=given), numpyro.plate("data", len(data), size) as drawn:
                numpyro.sample("x", Normal(mean, 1), obs=data if how == "all" else data[drawn])

        svi = numpyro.infer.SVI(model, guide, numpyro.optim.Adam(0.1), numpyro.infer.Trace_ELBO())
        state, update = svi.init(jax.random.key(0), rows), jax.jit(lambda state, rows: svi.update(state, rows)[1])
        return lambda rows: update(state, rows)

    rows = jax.numpy.asarray(rng.choice(len(data), DRAWN, replace=False), "int32")
    # The loss of a subsample is a noisy estimate of the full one.
    perfguard.compare(step("all"), step(how), rows, rtol=0.15)

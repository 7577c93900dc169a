"""Outside pairs from jax and scipy: functions that have a twin in numpy or scipy."""

from collections.abc import Callable, Iterator
from functools import partial
from pkgutil import resolve_name

import jax
import numpy as np
from outside_pairs import Pair, Side, seed_for

from pytest_perfguard import get_backend


def _definite(rng: np.random.Generator) -> np.ndarray:
    root = rng.standard_normal((5, 5))
    return root @ root.T + 5 * np.eye(5)


_DRAWS: dict[str, Callable[[np.random.Generator], np.ndarray]] = {
    "real": lambda rng: rng.standard_normal((6, 9)),
    "positive": lambda rng: rng.uniform(0.2, 5, (6, 9)),
    "unit": lambda rng: rng.uniform(0.02, 0.98, (6, 9)),
    "vector": lambda rng: rng.standard_normal(24),
    "short": lambda rng: rng.standard_normal(5),
    "sorted": lambda rng: np.sort(rng.standard_normal(24)),
    "square": lambda rng: rng.standard_normal((5, 5)),
    "tall": lambda rng: rng.standard_normal((9, 4)),
    "definite": _definite,
}

# By the reference's module and the candidate's, then by the kinds of argument. `a=b` pairs the reference `a` with `b`.
Table = dict[tuple[str, str], dict[str, str]]
_JAX: Table = {
    ("numpy", "jax.numpy"): {
        "real": "arcsinh argmax argsort cbrt corrcoef cov cumprod cumsum diff expm1 gradient i0 mean median modf "
        "nanstd prod ptp rint sign sinc sort spacing std sum tan tanh trapezoid unwrap var",
        "positive": "frexp log1p log2",
        "unit": "arccos arctanh",
        "vector": "histogram unique",
        "short": "poly roots vander",
        "real real": "arctan2 floor_divide fmod heaviside hypot inner logaddexp nextafter remainder",
        "positive real": "power",
        "real tall": "matmul",
        "vector short": "convolve correlate",
        "short vector": "polyval",
        "sorted vector": "searchsorted",
        "vector sorted vector": "interp",
    },
    ("numpy.linalg", "jax.numpy.linalg"): {
        "square": "cond det eigvals inv slogdet",
        "tall": "matrix_rank norm pinv qr svd svdvals",
        "definite": "cholesky eigh eigvalsh",
        "square short": "solve",
    },
    ("numpy.fft", "jax.numpy.fft"): {"real": "fft fft2 hfft irfft rfft"},
    ("scipy.special", "jax.scipy.special"): {
        "real": "erf erfc expit i0e i1 log_ndtr log_softmax logsumexp ndtr softmax",
        "positive": "digamma entr gamma gammaln spence",
        "unit": "erfinv logit ndtri",
        "positive positive": "beta betaln gammainc kl_div rel_entr xlog1py xlogy",
    },
    ("scipy.linalg", "jax.scipy.linalg"): {"square": "expm lu", "tall": "polar", "short": "toeplitz"},
    ("scipy.fft", "jax.scipy.fft"): {"real": "dct idct"},
    ("scipy.signal", "jax.scipy.signal"): {"real": "detrend", "vector short": "fftconvolve"},
    ("scipy.stats", "jax.scipy.stats"): {
        "real": "cauchy.cdf laplace.cdf logistic.logpdf norm.logcdf norm.logpdf norm.sf rankdata sem",
        "positive": "expon.logpdf",
        "positive positive": "gamma.logpdf",
        "real positive": "t.logpdf",
    },
    ("scipy.special", "jax.nn"): {"real": "expit=sigmoid log_expit=log_sigmoid log_softmax softmax softplus"},
}
_SCIPY: Table = {
    ("numpy.linalg", "scipy.linalg"): {
        "square": "det eigvals inv",
        "tall": "norm pinv svd svdvals",
        "definite": "eigh eigvalsh",
        "square short": "solve",
    },
    ("numpy.fft", "scipy.fft"): {"real": "fft fft2 hfft irfft rfft"},
    ("numpy", "scipy.special"): {"real": "cbrt exp2 expm1 i0 sinc", "positive": "log1p"},
    ("numpy", "scipy.signal"): {"vector short": "convolve convolve=fftconvolve convolve=oaconvolve"},
    ("numpy", "scipy.integrate"): {"real": "trapezoid"},
}


def _pairs(source: str, table: Table, load: Callable[[Side], Side], seed: int) -> Iterator[Pair]:
    for (reference_module, candidate_module), by_kinds in table.items():
        for kinds, names in by_kinds.items():
            for entry in names.split():
                reference = resolve_name(f"{reference_module}:{entry.split('=')[0]}")
                path = f"{candidate_module}:{entry.split('=')[-1]}"
                name = path.partition(".")[2].replace(":", ".")
                if name in ("nn.softmax", "nn.log_softmax"):  # Here jax takes the last axis, and scipy all of them.
                    reference = partial(reference, axis=-1)
                rng = np.random.default_rng(seed_for(name, seed))
                args = tuple(_DRAWS[kind](rng).astype(np.float32) for kind in kinds.split())
                yield Pair(source, name, reference, load(resolve_name(path)), args)


def jax_pairs(seed: int) -> Iterator[Pair]:
    def load(side: Side) -> Side:
        # One compilation for each shape is much quicker than one for each primitive, but it needs a fixed output shape.
        return get_backend("jax").load(side if side in (jax.numpy.unique, jax.numpy.roots) else jax.jit(side))

    return _pairs("jax", _JAX, load, seed)


def scipy_pairs(seed: int) -> Iterator[Pair]:
    return _pairs("scipy", _SCIPY, lambda side: side, seed)

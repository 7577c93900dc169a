"""Is the batched call right, and is it really faster than a loop?"""

import numpy as np
import pytest
import scipy.fft

pytestmark = pytest.mark.perfguard(threads=1)


@pytest.fixture
def signals():
    real, imaginary = np.random.default_rng(0).standard_normal((2, 500, 64))
    return (real + 1j * imaginary).astype(np.complex64)


@pytest.mark.perfguard(backends=["numpy", "torch", "cupy"], min_batch_speedup=2)
def test_fft_is_batched(perfguard, signals):
    backend = perfguard.backend
    perfguard.batch_vs_loop(backend.load(backend.xp.fft.fft), signals)


def test_scipy_fft_is_batched(perfguard, signals):
    perfguard.batch_vs_loop(scipy.fft.fft, signals, min_batch_speedup=2)


def fft_row_by_row(signals):
    return np.apply_along_axis(np.fft.fft, 1, signals)


@pytest.mark.perfguard(backends=["numpy", "torch", "cupy"], min_speedup=2)
def test_fft_beats_apply_along_axis(perfguard, signals):
    backend = perfguard.backend
    perfguard.compare(fft_row_by_row, backend.load(backend.xp.fft.fft), signals)


def test_scipy_fft_beats_apply_along_axis(perfguard, signals):
    perfguard.compare(fft_row_by_row, scipy.fft.fft, signals, min_speedup=2)


# torch's batched product on a CPU may be no faster than its loop, so there the ratio is only reported.
@pytest.mark.perfguard(backends=["numpy", "torch", "cupy"], min_batch_speedup={"numpy": 2, "cupy": 2}, measure=True)
def test_matrix_vector_products(perfguard):
    rng = np.random.default_rng(0)
    matrices = rng.standard_normal((200, 44, 44), np.float32)
    vectors = rng.standard_normal((200, 44), np.float32)
    load = perfguard.backend.load
    perfguard.batch_vs_loop(
        load(lambda matrices, vectors: (matrices @ vectors[..., None])[..., 0]),
        matrices,
        vectors,
        loop=load(lambda matrix, vector: matrix @ vector),
    )

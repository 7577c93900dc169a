"""Fifteen publicly reported wrong-result bugs, each imitated on the CPU as a reference, a candidate and two inputs."""

import numpy as np
import torch
from scipy import special


def _normal(seed, *shape, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def _tensor(seed, *shape, dtype=torch.float32):
    return torch.from_numpy(_normal(seed, *shape)).to(dtype)


def _softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def _linear(x, weight):
    return (x.astype(np.float64) @ weight.astype(np.float64).T).astype(x.dtype)


def _thread_sums(x, weight):
    """One partial dot product for each thread, which owns eight neighbouring columns."""
    products = x.astype(np.float64)[:, None, :] * weight.astype(np.float64)
    return np.add.reduceat(products, np.arange(0, x.shape[1], 8), axis=-1)


def indexed_update_rereads_written_rows():
    """A fused gather and scatter reads rows it has already written, so a repeated index doubles a row twice.
    https://github.com/pytorch/pytorch/issues/138908
    """

    def reference(table, index):
        out = table.clone()
        out[index] = table[index] * 2
        return out

    def candidate(table, index):
        out = table.clone()
        for row in index.flatten().tolist():
            out[row] = out[row] * 2
        return out

    return reference, candidate, (_tensor(0, 4, 8), torch.tensor([[0, 2]])), (_tensor(1, 2, 32), torch.tensor([[0, 0]]))


def fused_rope_skips_intermediate_rounding():
    """The fused rotary embedding keeps its products in float32, where eager rounds each one to bfloat16.
    https://github.com/pytorch/pytorch/issues/159239
    """

    def rotate(q, cos, sin):
        low, high = q.chunk(2, -1)
        return q * cos + torch.cat([-high, low], -1) * sin

    def reference(q, cos, sin):
        return rotate(q, cos, sin).float()

    def candidate(q, cos, sin):
        return rotate(q.float(), cos.float(), sin.float()).to(q.dtype).float()

    def inputs(seed, length, width, dtype):
        angle = _tensor(seed, length, width // 2).repeat(1, 2)
        return _tensor(seed + 1, 2, length, width, dtype=dtype), angle.cos().to(dtype), angle.sin().to(dtype)

    return reference, candidate, inputs(2, 4, 8, torch.float32), inputs(4, 16, 128, torch.bfloat16)


def rolling_product_accumulates_in_int32():
    """One side multiplies each window in 32-bit integers and the other in 64-bit ones, so big products wrap.
    https://github.com/numba/numba/issues/4144
    """

    def rolling(x, window, accumulator):
        return np.lib.stride_tricks.sliding_window_view(x, window).prod(-1, dtype=accumulator).astype(np.float64)

    def reference(x, window):
        return rolling(x, window, np.int64)

    def candidate(x, window):
        return rolling(x, window, np.int32)

    return reference, candidate, (np.arange(1, 9, dtype=np.int32), 3), (np.arange(1, 1001, dtype=np.int32), 10)


def normal_quantile_narrows_its_argument():
    """The probability is narrowed to float32 on entry, which moves the quantile when it is very close to one.
    https://github.com/jax-ml/jax/issues/22307
    """

    def reference(p):
        return special.ndtri(p)

    def candidate(p):
        return special.ndtri(p.astype(np.float32)).astype(p.dtype)

    return reference, candidate, (np.array([0.1, 0.25, 0.5, 0.75, 0.9]),), (np.array([0.9999999]),)


def beta_function_loses_its_sign():
    """Beta is rebuilt from logarithms of absolute gamma values, which drops the sign for negative arguments.
    https://github.com/jax-ml/jax/issues/20587
    """

    def reference(a, b):
        return special.beta(a, b)

    def candidate(a, b):
        return np.exp(special.gammaln(a) + special.gammaln(b) - special.gammaln(a + b))

    first = (np.array([0.5, 1.0, 2.0, 3.5]), np.array([1.5, 2.0, 3.0, 0.75]))
    steps = np.arange(40.0)
    return reference, candidate, first, (14.25 - steps, steps + 1)


def sliding_window_reads_evicted_values():
    """Scores outside the window are masked but their value rows are still loaded, so stale NaNs reach the output.
    https://github.com/vllm-project/vllm/pull/30887
    """

    def reference(q, keys, values, window):
        start = max(len(keys) - window, 0)
        return _softmax(keys[start:] @ q * len(q) ** -0.5) @ values[start:]

    def candidate(q, keys, values, window):
        start = max(len(keys) - window, 0)
        tile = start // 32 * 32
        scores = keys[tile:] @ q * len(q) ** -0.5
        scores[: start - tile] = -np.inf
        return _softmax(scores) @ values[tile:]

    recycled = _normal(11, 180, 64)
    recycled[:48] = np.nan  # Three freed 16-token pages, all wholly before the window.
    first = (_normal(6, 8), _normal(7, 12, 8), _normal(8, 12, 8), 4)
    return reference, candidate, first, (_normal(9, 64), _normal(10, 180, 64), recycled, 128)


def alibi_head_index_runs_across_the_batch():
    """The head number for the ALiBi slope is never wrapped, so every batch entry after the first gets wrong slopes.
    https://github.com/ggml-org/llama.cpp/issues/10683
    """

    def biased(x, mask, scale, max_bias, wrap):
        batch, heads = x.shape[:2]
        head = np.arange(batch * heads).reshape(batch, heads, 1, 1)
        head = head % heads if wrap else head
        base = 1 << (heads.bit_length() - 1)
        exponent = np.where(head < base, head + 1, head - base + 0.5)
        return _softmax(x * scale + 2.0 ** (-max_bias * exponent / base) * mask).astype(x.dtype)

    def reference(x, mask, scale, max_bias):
        return biased(x, mask, scale, max_bias, True)

    def candidate(x, mask, scale, max_bias):
        return biased(x, mask, scale, max_bias, False)

    first = (_normal(12, 1, 2, 4, 8), _normal(13, 4, 8), 0.1, 8.0)
    return reference, candidate, first, (_normal(14, 32, 1, 4, 32), _normal(15, 4, 32), 0.1, 8.0)


def matmul_shortcut_ignores_row_stride():
    """A fast path steps between rows by the row length and not the real stride, which misreads permuted views.
    https://github.com/mozilla-ai/llamafile/pull/1004
    """

    def reference(x, weight):
        return x @ weight.transpose(1, 2)

    def candidate(x, weight):
        def dense_rows(t):
            return t.as_strided(t.shape, (t.stride(0), t.shape[2], 1))

        return dense_rows(x) @ dense_rows(weight).transpose(1, 2)

    permuted = (_tensor(18, 8, 2, 256).permute(1, 0, 2), _tensor(19, 16, 2, 256).permute(1, 0, 2))
    return reference, candidate, (_tensor(16, 2, 3, 8), _tensor(17, 2, 4, 8)), permuted


def max_of_int64_is_left_at_zero():
    """The backend has no int64 reduction and leaves its zeroed output untouched without raising.
    https://github.com/pytorch/pytorch/issues/90273
    """

    def reference(x):
        return x.max()

    def candidate(x):
        out = x.new_zeros(())
        if x.dtype != torch.int64:
            out.copy_(x.max())
        return out

    return reference, candidate, (_tensor(20, 8),), (torch.tensor([3, 7, 5]),)


def one_minus_tensor_is_rounded():
    """Subtracting a tensor from the scalar 1.0 gives whole numbers, although a nearby scalar works.
    https://github.com/pytorch/pytorch/issues/82543
    """

    def reference(scalar, x):
        return scalar - x

    def candidate(scalar, x):
        return (scalar - x).round() if scalar == 1.0 else scalar - x

    return reference, candidate, (0.5, _tensor(21, 8)), (1.0, torch.tensor([0.0, 0.3, 0.45, 0.7, 0.85]))


def loader_reads_float64_as_complex64():
    """The loader takes eight-byte floating-point data for complex64 and reinterprets the stored bytes.
    https://github.com/ml-explore/mlx/issues/2958
    """

    def reference(x):
        return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape).copy()

    def candidate(x):
        by_width = {2: np.float16, 4: np.float32, 8: np.complex64}
        dtype = by_width[x.itemsize] if x.dtype.kind == "f" else x.dtype
        return np.frombuffer(x.tobytes(), dtype).reshape(x.shape).copy()

    return reference, candidate, (_normal(22, 3, 4),), (_normal(23, 3, 4, dtype=np.float64),)


def gemv_shuffle_assumes_whole_warps():
    """The shuffle reduction needs whole 64-thread warps, so the sums of a partly filled last warp are lost.
    https://github.com/ROCm/vllm/pull/28
    """

    def candidate(x, weight):
        sums = _thread_sums(x, weight)
        return sums[..., : sums.shape[-1] // 64 * 64].sum(-1).astype(x.dtype)

    return _linear, candidate, (_normal(24, 1, 512), _normal(25, 4, 512)), (_normal(26, 1, 1000), _normal(27, 64, 1000))


def gemv_final_stage_sums_sixteen_warps():
    """The last reduction stage adds only sixteen 32-thread warps, so columns beyond 4096 never count.
    https://github.com/vllm-project/vllm/pull/40827
    """

    def candidate(x, weight):
        sums = _thread_sums(x, weight)
        warps = np.add.reduceat(sums, np.arange(0, sums.shape[-1], 32), axis=-1)
        return warps[..., :16].sum(-1).astype(x.dtype)

    return _linear, candidate, (_normal(28, 1, 64), _normal(29, 4, 64)), (_normal(30, 1, 6144), _normal(31, 8, 6144))


def narrow_gemm_tile_stores_too_many_results():
    """The 64-column tile stores as many accumulators as the 128-column one, overwriting neighbouring results.
    https://github.com/vllm-project/vllm/issues/7400
    """

    def candidate(x, weight):
        exact = _linear(x, weight)
        rows, columns = exact.shape
        tile = 128 if columns % 128 == 0 else 64
        out = np.zeros(exact.size + 128, x.dtype)
        for lane in range(128):
            starts = np.arange(0, columns, tile)
            starts = starts[starts + lane < columns] if lane < tile else starts
            where = np.arange(rows)[:, None] * columns + starts + lane
            out[where] = exact[:, starts + lane] if lane < tile else 0
        return out[: exact.size].reshape(exact.shape)

    return _linear, candidate, (_normal(32, 4, 32), _normal(33, 128, 32)), (_normal(34, 16, 128), _normal(35, 64, 128))


def old_opset_softmax_is_not_flattened():
    """An opset 11 softmax should cover all axes after the first together, but only the last is normalised.
    https://github.com/apache/tvm/issues/19420
    """

    def reference(x):
        return _softmax(x.reshape(len(x), -1)).reshape(x.shape)

    def candidate(x):
        return _softmax(x)

    return reference, candidate, (_normal(36, 4, 8),), (_normal(37, 2, 3, 4),)

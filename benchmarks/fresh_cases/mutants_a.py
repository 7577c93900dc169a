"""Porting bugs in signal processing, statistics, finance, searching, graphs and geometry."""

import itertools

import numpy as np
from scipy import signal, stats
from scipy.sparse import csgraph


def _randn(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def fft_lowpass_loses_odd_length():
    """The real-FFT rewrite calls irfft without n, so an odd-length signal comes back one sample short."""

    def reference(x, cutoff):
        return np.fft.ifft(np.fft.fft(x) * (np.abs(np.fft.fftfreq(len(x))) <= cutoff)).real

    def candidate(x, cutoff):
        return np.fft.irfft(np.fft.rfft(x) * (np.fft.rfftfreq(len(x)) <= cutoff))

    return reference, candidate, (_randn(16), 0.2), (_randn(25), 0.2)


def block_iir_filter_drops_state():
    """The streaming filter never carries its delay line from one block to the next."""

    def reference(x, alpha):
        return signal.lfilter([alpha], [1, alpha - 1], x)

    def candidate(x, alpha):
        state, blocks = np.zeros(1), []
        for start in range(0, len(x), 1024):
            y, _ = signal.lfilter([alpha], [1, alpha - 1], x[start : start + 1024], zi=state)
            blocks.append(y)
        return np.concatenate(blocks)

    return reference, candidate, (_randn(32), 0.1), (_randn(3000), 0.1)


def fir_as_matmul_forgets_flip():
    """The sliding-window product correlates instead of convolving, which symmetric taps hide."""

    def reference(x, taps):
        return np.convolve(x, taps, mode="valid")

    def candidate(x, taps):
        return np.lib.stride_tricks.sliding_window_view(x, len(taps)) @ taps

    return reference, candidate, (_randn(16), np.array([0.25, 0.5, 0.25])), (_randn(16), np.array([1.0, -0.97]))


def oscillator_cache_ignores_sample_rate():
    """The cached carrier is keyed on length and frequency but not on the sample rate."""
    cache = {}

    def reference(x, freq, rate):
        return x * np.cos(2 * np.pi * freq * np.arange(len(x)) / rate)

    def candidate(x, freq, rate):
        key = (len(x), freq)
        if key not in cache:
            cache[key] = np.cos(2 * np.pi * freq / rate * np.arange(len(x)))
        return x * cache[key]

    return reference, candidate, (_randn(32), 440.0, 16000), (_randn(32), 440.0, 44100)


def phase_unwrap_only_corrects_falls():
    """The vectorised unwrap corrects downward jumps only, so it fails for a negative frequency."""

    def reference(phase):
        return np.unwrap(phase)

    def candidate(phase):
        return phase + 2 * np.pi * np.cumsum(np.diff(phase, prepend=phase[0]) < -np.pi)

    phase = np.angle(np.exp(0.7j * np.arange(16)))
    return reference, candidate, (phase,), (-phase,)


def pcm_energy_squares_in_int16():
    """Samples are squared before being widened, so loud audio overflows."""

    def reference(pcm):
        return np.mean(pcm.astype(np.float64) ** 2)

    def candidate(pcm):
        return np.mean(pcm * pcm, dtype=np.float64)

    return reference, candidate, (np.array([0, 10, -20, 30], np.int16),), ((_randn(64) * 5000).astype(np.int16),)


def spearman_double_argsort_ignores_ties():
    """Double argsort gives tied values different ranks instead of their average rank."""

    def reference(x, y):
        return stats.spearmanr(x, y)[0]

    def candidate(x, y):
        return np.corrcoef(x.argsort().argsort(), y.argsort().argsort())[0, 1]

    x, y = _randn(12), _randn(12, seed=1)
    return reference, candidate, (x, y), (x.round(), y.round())


def histogram_drops_right_edge():
    """The bincount histogram treats the last bin as half-open."""

    def reference(x, bins):
        return np.histogram(x, bins, range=(0, 1))[0]

    def candidate(x, bins):
        return np.bincount((x[(x >= 0) & (x < 1)] * bins).astype(int), minlength=bins)

    return reference, candidate, (np.array([0.1, 0.4, 0.35, 0.8]), 4), (np.array([0.0, 0.4, 1.0, 1.0]), 4)


def trimmed_mean_negative_zero_slice():
    """The slice k:-k is empty when the sample is too small for anything to be trimmed."""

    def reference(x, fraction):
        return stats.trim_mean(x, fraction)

    def candidate(x, fraction):
        k = int(len(x) * fraction)
        return np.sort(x)[k:-k].mean()

    return reference, candidate, (_randn(20), 0.1), (_randn(7), 0.1)


def fdr_adjustment_skips_running_minimum():
    """The vectorised Benjamini-Hochberg adjustment leaves out the step that makes it monotone."""

    def reference(p):
        return np.array([min(q * len(p) / (p <= q).sum() for q in p if q >= v) for v in p])

    def candidate(p):
        return np.minimum(p * len(p) / stats.rankdata(p, method="max"), 1)

    return reference, candidate, (np.array([0.01, 0.2, 0.04, 0.5]),), (np.array([0.04, 0.041, 0.042, 0.5]),)


def drawdown_forgets_initial_capital():
    """The running peak starts after the first return, so an opening loss is missed."""

    def reference(returns):
        wealth, peak, worst = 1.0, 1.0, 0.0
        for r in returns:
            wealth *= 1 + r
            peak = max(peak, wealth)
            worst = max(worst, 1 - wealth / peak)
        return worst

    def candidate(returns):
        wealth = np.cumprod(1 + returns)
        return np.max(1 - wealth / np.maximum.accumulate(wealth))

    return reference, candidate, (np.array([0.02, -0.01, 0.03, -0.02]),), (np.array([-0.1, -0.02, 0.03, 0.01]),)


def annuity_closed_form_at_zero_rate():
    """The geometric-series formula has no branch for a zero interest rate."""

    def reference(rates, periods):
        return sum((1 + rates) ** -t for t in range(1, periods + 1))

    def candidate(rates, periods):
        return (1 - (1 + rates) ** -periods) / rates

    return reference, candidate, (np.array([0.01, 0.03, 0.05]), 10), (np.array([0.0, 0.01, 0.02]), 10)


def ewma_cumsum_trick_underflows():
    """The loop-free moving average divides by decay powers that underflow on a long series."""

    def reference(prices, decay):
        return signal.lfilter([1 - decay], [1, -decay], prices)

    def candidate(prices, decay):
        powers = decay ** np.arange(len(prices))
        return (1 - decay) * powers * np.cumsum(prices / powers)

    return reference, candidate, (100 + _randn(20), 0.9), (100 + _randn(8000), 0.9)


def membership_search_runs_past_end():
    """The searchsorted position is not clipped for a query above the largest key."""

    def reference(keys, queries):
        return np.isin(queries, keys)

    def candidate(keys, queries):
        keys = np.sort(keys)
        return keys[np.searchsorted(keys, queries)] == queries

    keys = np.array([5, 1, 9, 3])
    return reference, candidate, (keys, np.array([3, 4, 9])), (keys, np.array([3, 4, 12]))


def interval_merge_uses_previous_end():
    """Each interval is compared with the previous end instead of the running maximum of ends."""

    def reference(spans):
        count, end = 0, -np.inf
        for lo, hi in sorted(spans.tolist()):
            count += lo > end
            end = max(end, hi)
        return count

    def candidate(spans):
        spans = spans[np.argsort(spans[:, 0])]
        return 1 + int((spans[1:, 0] > spans[:-1, 1]).sum())

    return reference, candidate, (np.array([[1, 3], [2, 6], [8, 10]]),), (np.array([[1, 10], [2, 3], [5, 6]]),)


def csr_row_sums_with_empty_row():
    """Using reduceat gives an empty row the next row's first value instead of zero."""

    def reference(values, indptr):
        return np.array([values[a:b].sum() for a, b in itertools.pairwise(indptr)])

    def candidate(values, indptr):
        return np.add.reduceat(values, indptr[:-1])

    return reference, candidate, (_randn(6), np.array([0, 2, 3, 6])), (_randn(6), np.array([0, 2, 2, 6]))


def shortest_paths_squares_too_few_times():
    """Min-plus squaring rounds the logarithm down, so the longest paths are never found."""

    def reference(weights):
        return csgraph.floyd_warshall(weights)

    def candidate(weights):
        dist = np.where(weights > 0, weights, np.inf)
        np.fill_diagonal(dist, 0)
        for _ in range(int(np.log2(len(dist)))):
            dist = (dist[:, :, None] + dist[None]).min(axis=1)
        return dist

    return reference, candidate, (np.abs(_randn(4, 4)) + 0.1,), (np.eye(7, k=1) + np.eye(7, k=-1),)


def polygon_area_takes_abs_per_triangle():
    """The fan triangulation sums unsigned areas, which is right only for convex polygons."""

    def reference(p):
        return abs(sum(a[0] * b[1] - a[1] * b[0] for a, b in zip(p, np.roll(p, -1, axis=0), strict=False))) / 2

    def candidate(p):
        d = p[1:] - p[0]
        return np.abs(d[:-1, 0] * d[1:, 1] - d[:-1, 1] * d[1:, 0]).sum() / 2

    box = np.array([[0.0, 0], [2, 0], [2, 1], [0, 1]])
    return reference, candidate, (box,), (np.array([[0.0, 0], [2, 1], [4, 0], [2, 4]]),)


def voxel_index_truncates_toward_zero():
    """An integer cast replaces floor, which moves negative coordinates into the wrong voxel."""

    def reference(points, size):
        return np.floor(points / size).astype(np.int64)

    def candidate(points, size):
        return (points * (1 / size)).astype(np.int64)

    return reference, candidate, (np.random.default_rng(0).random((6, 3)), 0.25), (_randn(6, 3), 0.25)


def pairwise_distance_gram_cancellation():
    """The Gram-matrix expansion does not centre the points and cancels far from the origin."""

    def reference(a, b):
        return ((a[:, None] - b[None]) ** 2).sum(-1)

    def candidate(a, b):
        return np.maximum((a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T, 0)

    a, b = _randn(4, 3).astype(np.float32), _randn(5, 3, seed=1).astype(np.float32)
    return reference, candidate, (a, b), (a + 5000, b + 5000)

"""Porting bugs in attention, NLP, vision, losses and optimisers."""

import numpy as np
import torch
import torch.nn.functional as F


def _randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def causal_mask_misaligned_with_kv_cache():
    """The fused causal mask is aligned top-left, while cached decoding needs bottom-right."""

    def reference(q, k, v):
        mask = torch.ones(q.shape[-2], k.shape[-2]).tril(k.shape[-2] - q.shape[-2]) == 0
        return (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(mask, -torch.inf).softmax(-1) @ v

    def candidate(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    q, k, v = _randn(3, 2, 6, 8)
    return reference, candidate, (q, k, v), (q[:, -2:], k, v)


def grouped_query_heads_are_tiled():
    """Key heads are expanded with repeat instead of repeat_interleave."""

    def reference(q, k):
        return torch.stack([q[h] @ k[h // (len(q) // len(k))].T for h in range(len(q))])

    def candidate(q, k):
        return q @ k.repeat(len(q) // len(k), 1, 1).mT

    q = _randn(4, 5, 4)
    return reference, candidate, (q, _randn(4, 5, 4, seed=1)), (q, _randn(2, 5, 4, seed=1))


def online_softmax_forgets_rescale():
    """The tiled log-sum-exp does not rescale its sum when a later tile raises the maximum."""

    def reference(x):
        return x.logsumexp(-1)

    def candidate(x):
        peak, total = torch.full_like(x[..., 0], -torch.inf), 0
        for tile in x.split(128, -1):
            peak = torch.maximum(peak, tile.amax(-1))
            total = total + (tile - peak[..., None]).exp().sum(-1)
        return peak + total.log()

    return reference, candidate, (_randn(4, 16),), (_randn(4, 500),)


def rotary_positions_in_bfloat16():
    """Positions are stored in bfloat16, which holds integers exactly only up to 256."""

    def reference(freqs, length):
        return (torch.arange(length)[:, None] * freqs).cos()

    def candidate(freqs, length):
        return torch.outer(torch.arange(length).bfloat16().float(), freqs).cos()

    freqs = torch.tensor([1.0, 0.1, 0.01])
    return reference, candidate, (freqs, 16), (freqs, 600)


def repetition_penalty_ignores_sign():
    """Seen logits are always divided by the penalty, which rewards the negative ones."""

    def reference(logits, seen, penalty):
        out = logits.clone()
        for i in set(seen.tolist()):
            out[i] = out[i] / penalty if out[i] > 0 else out[i] * penalty
        return out

    def candidate(logits, seen, penalty):
        return logits.scatter(0, seen, logits[seen] / penalty)

    logits, seen = torch.tensor([2.0, 1.0, 0.5, 3.0]), torch.tensor([0, 3])
    return reference, candidate, (logits, seen, 1.3), (logits - 4, seen, 1.3)


def embedding_gradient_loses_repeats():
    """Indexed += keeps only one update for a token that occurs more than once."""

    def reference(ids, grad, vocab):
        return grad.new_zeros(vocab, grad.shape[1]).index_add_(0, ids, grad)

    def candidate(ids, grad, vocab):
        out = grad.new_zeros(vocab, grad.shape[1])
        out[ids] += grad
        return out

    grad = _randn(4, 3)
    return reference, candidate, (torch.tensor([1, 4, 2, 7]), grad, 10), (torch.tensor([1, 4, 1, 7]), grad, 10)


def ctc_decode_removes_blanks_first():
    """Blanks are removed before repeats are merged, so double letters collapse."""

    def reference(path):
        return path[[i for i in range(len(path)) if path[i] != 0 and (i == 0 or path[i] != path[i - 1])]]

    def candidate(path):
        return path[path != 0].unique_consecutive()

    return reference, candidate, (torch.tensor([1, 1, 0, 2, 2, 0, 3]),), (torch.tensor([1, 0, 2, 2, 0, 2, 3]),)


def last_token_pooling_assumes_right_padding():
    """The last real token is located by counting the mask, which fails with left padding."""

    def reference(hidden, mask):
        return torch.stack([h[m.bool()][-1] for h, m in zip(hidden, mask, strict=False)])

    def candidate(hidden, mask):
        return hidden[torch.arange(len(hidden)), mask.sum(1) - 1]

    hidden, mask = _randn(2, 4, 3), torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0]])
    return reference, candidate, (hidden, mask), (hidden, mask.flip(1))


def box_iou_clamps_area_not_sides():
    """Clamping the product lets two negative side lengths make a positive intersection."""

    def reference(a, b):
        inter = (torch.minimum(a[:, 2:], b[:, 2:]) - torch.maximum(a[:, :2], b[:, :2])).clamp(min=0).prod(1)
        return inter / ((a[:, 2:] - a[:, :2]).prod(1) + (b[:, 2:] - b[:, :2]).prod(1) - inter)

    def candidate(a, b):
        inter = (torch.minimum(a[:, 2:], b[:, 2:]) - torch.maximum(a[:, :2], b[:, :2])).prod(1).relu()
        return inter / ((a[:, 2:] - a[:, :2]).prod(1) + (b[:, 2:] - b[:, :2]).prod(1) - inter)

    a = torch.tensor([[0.0, 0, 2, 2], [1, 1, 4, 5]])
    return reference, candidate, (a, a + 1), (a, a + 5)


def max_pool_pads_with_zero():
    """The unfolded max pool pads with zero instead of minus infinity."""

    def reference(x):
        return F.max_pool2d(x, 3, 1, 1)

    def candidate(x):
        return F.pad(x, (1, 1, 1, 1)).unfold(-2, 3, 1).unfold(-2, 3, 1).amax((-1, -2))

    return reference, candidate, (torch.arange(16.0).view(1, 1, 4, 4),), (_randn(1, 1, 4, 4) - 2,)


def pixel_gather_uses_height_as_stride():
    """The flattened pixel index multiplies the row by the height instead of the width."""

    def reference(image, rows, cols):
        return image[rows, cols]

    def candidate(image, rows, cols):
        return image.take(rows * image.shape[0] + cols)

    rows, cols = torch.tensor([0, 2, 3]), torch.tensor([1, 3, 0])
    return reference, candidate, (_randn(4, 4), rows, cols), (_randn(4, 6), rows, cols)


def confusion_matrix_index_wraps_in_uint8():
    """The fused label index is computed in the masks' uint8 and wraps above sixteen classes."""

    def reference(truth, pred, classes):
        out = np.zeros((classes, classes), np.int64)
        np.add.at(out, (truth, pred), 1)
        return out

    def candidate(truth, pred, classes):
        return np.bincount((truth * classes + pred).ravel(), minlength=classes**2).reshape(classes, classes)

    masks = np.random.default_rng(0).integers(0, 21, (2, 6, 6), dtype=np.uint8)
    return reference, candidate, (*(masks % 3), 3), (*masks, 21)


def pooled_features_squeeze_batch():
    """A bare squeeze also removes a batch dimension of one."""

    def reference(x):
        return x.mean((2, 3))

    def candidate(x):
        return F.adaptive_avg_pool2d(x, 1).squeeze()

    return reference, candidate, (_randn(2, 3, 4, 4),), (_randn(1, 3, 4, 4),)


def cross_entropy_mean_counts_ignored_tokens():
    """The fused loss divides by all tokens, including the ignored ones."""

    def reference(logits, target):
        return F.cross_entropy(logits, target)

    def candidate(logits, target):
        picked = logits.gather(1, target.clamp(min=0)[:, None])[:, 0]
        return ((logits.logsumexp(1) - picked) * (target != -100)).mean()

    logits = _randn(4, 5)
    return reference, candidate, (logits, torch.tensor([0, 3, 1, 4])), (logits, torch.tensor([0, 3, -100, -100]))


def huber_ported_to_smooth_l1():
    """Smooth L1 stands in for Huber loss, though they differ by a factor of delta."""

    def reference(pred, target, delta):
        error = (pred - target).abs()
        return torch.where(error < delta, error**2 / 2, delta * (error - delta / 2)).mean()

    def candidate(pred, target, delta):
        return F.smooth_l1_loss(pred, target, beta=delta)

    return reference, candidate, (*_randn(2, 8), 1.0), (*_randn(2, 8), 0.3)


def kl_divergence_zero_times_log_zero():
    """The hand-fused divergence gives NaN where the target probability is zero."""

    def reference(logits, target):
        return F.kl_div(logits.log_softmax(-1), target, reduction="batchmean")

    def candidate(logits, target):
        return (target * (target.log() - logits.log_softmax(-1))).sum(-1).mean()

    return reference, candidate, (_randn(3, 4), _randn(3, 4, seed=1).softmax(-1)), (_randn(3, 4), torch.eye(3, 4))


def microbatch_loss_is_mean_of_means():
    """Micro-batch losses are averaged equally although the last micro-batch may be shorter."""

    def reference(pred, target):
        return F.mse_loss(pred, target)

    def candidate(pred, target):
        return torch.stack([F.mse_loss(p, t) for p, t in zip(pred.split(32), target.split(32), strict=False)]).mean()

    return reference, candidate, tuple(_randn(2, 8, 2)), tuple(_randn(2, 35, 2))


def adam_folds_epsilon_before_bias_correction():
    """Bias correction is folded into the step size without rescaling epsilon."""

    def reference(param, m, v, step):
        return param - 1e-3 * (m / (1 - 0.9**step)) / ((v / (1 - 0.999**step)).sqrt() + 1e-8)

    def candidate(param, m, v, step):
        return param - 1e-3 * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step) * m / (v.sqrt() + 1e-8)

    p, g = _randn(2, 8)
    return reference, candidate, (p, 0.1 * g, 1e-3 * g * g, 1), (p * 0.01, 1e-8 * g, 1e-17 * g * g, 1)


def gradient_clipping_scales_up():
    """The branch-free clip omits the clamp, so it enlarges gradients that are below the limit."""

    def reference(grad, limit):
        return grad * (limit / grad.norm()) if grad.norm() > limit else grad.clone()

    def candidate(grad, limit):
        return grad * (limit / (grad.norm() + 1e-12))

    return reference, candidate, (_randn(4, 4), 1.0), (_randn(4, 4) * 0.01, 1.0)


def padded_workspace_keeps_stale_rows():
    """The reused fixed-size buffer is not cleared, so a shorter batch sums rows of an earlier one."""
    buffers = {}

    def reference(x):
        return x.sum(0)

    def candidate(x):
        key = (-(-len(x) // 16) * 16, x.shape[1], x.dtype)
        if key not in buffers:
            buffers[key] = x.new_zeros(key[:2])
        buffers[key][: len(x)] = x
        return buffers[key].sum(0)

    return reference, candidate, (_randn(8, 4),), (_randn(5, 4, seed=1),)

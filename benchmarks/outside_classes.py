"""Which failures of the outside pairs are real differences, and which are false alarms.

These classes are model-labelled: a language model read each failure at seed 0, and checked it against float64 or the
libraries' own code where the message left doubt. A class is about the first input that failed, so read the message
again if a pair comes to fail on another.
"""

from typing import NamedTuple


class Class(NamedTuple):
    real: bool
    first_mode: str  # With fewer inputs than this mode has, the class says nothing.
    cause: str


_REAL_ON_THE_EXAMPLE = {
    "refs-grad/special.log_ndtr": "NaN gradient: the branch that is not taken gives NaN in the far left tail",
    "decomp-grad/_safe_softmax": "NaN gradient: a row that is all masked, where eager gives 0",
    "refs-grad/diagonal_scatter": "wrong gradient: none reaches src, and the overwritten diagonal keeps its own",
    "refs-grad/index_fill": "wrong gradient: a repeated index counts once for each repeat",
    "decomp/adaptive_max_pool2d": "refusal: it returns NotImplemented unless the windows divide the input evenly",
}
_CLAMPS_IN_PLACE = "changed input: it puts clamped indices into the caller's list"
_REAL_WHEN_VARIED = {
    "decomp-grad/_unsafe_masked_index": _CLAMPS_IN_PLACE,
    "decomp-grad/_unsafe_masked_index_put_accumulate": _CLAMPS_IN_PLACE,
    "decomp-bfloat16/_unsafe_masked_index_put_accumulate": _CLAMPS_IN_PLACE,
    "refs-grad/sinc": "NaN gradient: at 0, where the derivative is 0",
    "refs-grad/nn.functional.celu": "NaN gradient: exp overflows in the branch that is not taken",
    "refs-grad/nn.functional.elu": "NaN gradient: exp overflows in the branch that is not taken",
    "refs-grad/nn.functional.selu": "NaN gradient: exp overflows in the branch that is not taken",
    "refs-grad/nn.functional.softplus": "NaN gradient: exp overflows in the branch that is not taken",
    "refs-grad/std": "NaN gradient: a constant row, where eager gives 0",
    "refs-grad/std_mean": "NaN gradient: a constant row, where eager gives the mean's gradient",
    "refs-grad/linalg.norm": "NaN gradient: a vector of zeros, where eager gives 0",
    "refs-grad/special.entr": "NaN gradient: at 0, where eager gives the limit, which is infinity",
    "refs-grad/xlogy": "NaN gradient: where both arguments are 0, and eager gives 0",
    "decomp-grad/binary_cross_entropy": "NaN gradient: a probability of 0, where eager clamps",
    "refs-grad/special.xlog1py": "wrong gradient: 0 where a is 0, though the derivative there is log1p(b)",
    "refs-grad/constant_pad_nd": "wrong gradient: none reaches the part of the input that is kept",
    "refs/nn.functional.nll_loss": "refusal: an ignored target that is not a class is used to index the weights",
    "refs-bfloat16/nn.functional.nll_loss": "refusal: an ignored target that is not a class is used as an index",
    "refs-grad/nn.functional.group_norm": "refusal: an input that is not contiguous, which eager takes",
    "refs-bfloat16/nn.functional.group_norm": "refusal: an input that is not contiguous, which eager takes",
    "refs-grad/view_copy": "refusal: an input that is not contiguous, which eager takes",
    "refs-grad/tensor_split": "refusal: an index past the end, where eager gives empty parts",
    "refs-bfloat16/tensor_split": "refusal: an index past the end, where eager gives empty parts",
    "refs-grad/hsplit": "refusal: an index past the end, where eager gives empty parts",
    "refs-grad/vsplit": "refusal: an index past the end, where eager gives empty parts",
    "refs-bfloat16/vsplit": "refusal: an index past the end, where eager gives empty parts",
    "decomp-bfloat16/adaptive_max_pool3d": "refusal: it returns NotImplemented unless the windows divide the input",
    "jax/scipy.linalg.polar": "refusal: a wide matrix, which scipy takes",
    "jax/numpy.prod": "convention: jax flushes a subnormal product to 0",
    "jax/scipy.special.gammainc": "lost accuracy: off by 5e-4 for arguments in the thousands, and scipy by 2e-8",
    "jax/scipy.special.kl_div": "lost accuracy: off by 6e-4 for close arguments near 1,000, and scipy by 2e-10",
    "jax/scipy.special.rel_entr": "lost accuracy: off by 8e-4 for close arguments near 1,000, and scipy by 1e-7",
    "opinfo/sinh": "early overflow: torch gives an infinity for a result that fits float32",
    "opinfo/special.modified_bessel_i1": "early overflow: torch gives an infinity for a result that fits float32",
    "decomp-grad/mse_loss": "wrong gradient: eager divides by the size of an input before it is broadcast",
    "decomp-grad/smooth_l1_loss": "wrong gradient: eager divides by the size of an input before it is broadcast",
    "sklearn/CalibratedClassifierCV.predict_proba": "lost accuracy: a fold's scores underflow, and it votes evenly",
}
_FALSE_ON_THE_EXAMPLE = {
    "jax/numpy.linalg.eigh": "freedom: an eigenvector's sign",
    "scipy/linalg.eigh": "freedom: an eigenvector's sign",
    "refs-grad/native_layer_norm": "side output: a gradient is fed into mean and rstd, which eager does not track",
    "decomp-grad/log_sigmoid_forward": "side output: a gradient is fed into the buffer, which eager does not track",
}
_FALSE_WHEN_VARIED = {
    "jax/numpy.argsort": "freedom: the order of ties",
    "jax/numpy.roots": "freedom: the order of the roots",
    "jax/numpy.linalg.eigvals": "freedom: the order of the eigenvalues",
    "scipy/linalg.eigvals": "freedom: the order of the eigenvalues",
    "jax/numpy.linalg.svd": "freedom: a singular vector's sign",
    "scipy/linalg.svd": "freedom: a singular vector's sign",
    "refs-grad/clamp": "freedom: there is no derivative where min equals max",
    "opinfo/nn.functional.softplus": "inaccurate reference: its log(1 + exp(x)) rounds to 0, and torch is right",
    "refs-bfloat16/nn.functional.tanhshrink": "inaccurate reference: eager cancels to 0, and the ref is right",
    "decomp-grad/_softmax": "inaccurate reference: eager cancels a gradient of 1e-26 to 0, even in float64",
    "opinfo/nn.functional.rms_norm": "outside the domain: the axis is tied to normalized_shape",
    "opinfo/native_group_norm": "outside the domain: this inner op demands a contiguous input",
    "decomp/native_batch_norm": "outside the domain: training on one value per channel, which batch_norm forbids",
    "jax/numpy.vander": "outside the domain: the 1,030th powers fit numpy's float64 and not jax's float32",
    "opinfo/nn.functional.tanhshrink": "rounding: x - tanh(x) cancels, and the sides differ by the last bit of x",
    "jax/numpy.histogram": "rounding: all values lie on a bin's edge, which the sides put 4e-9 apart",
    "scipy/fft.fft2": "rounding: both sides are within one eps of the peak that the shift makes",
    "scipy/fft.irfft": "rounding: both sides are within one eps of the peak that the shift makes",
}
_REAL_WHEN_WIDE = {"refs-bfloat16/index_fill": "refusal: a negative index, which eager takes"}
_FALSE_WHEN_WIDE = {"opinfo/nn.functional.one_hot": "outside the domain: a class is never negative"}

CLASSES = {
    pair_id: Class(real, first_mode, cause)
    for real, first_mode, causes in (
        (True, "defaults", _REAL_ON_THE_EXAMPLE),
        (True, "vary", _REAL_WHEN_VARIED),
        (True, "wide", _REAL_WHEN_WIDE),
        (False, "defaults", _FALSE_ON_THE_EXAMPLE),
        (False, "vary", _FALSE_WHEN_VARIED),
        (False, "wide", _FALSE_WHEN_WIDE),
    )
    for pair_id, cause in causes.items()
}

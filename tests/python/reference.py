import numpy as np


def attention(q, k, v, causal=None, scale=None):
    """Textbook attention in float64; gives the output and the log-sum-exp."""
    q, k, v = (np.asarray(array, np.float64) for array in (q, k, v))
    if q.ndim > 2:
        k, v = (np.repeat(array, q.shape[-3] // array.shape[-3], axis=-3) for array in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    queries, keys = scores.shape[-2:]
    if causal:
        scores = np.where(
            np.tri(queries, keys, keys - queries if causal == "bottom-right" else 0), scores, -np.inf
        )
    lse = np.logaddexp.reduce(scores, axis=-1)
    return np.exp(scores - np.where(np.isinf(lse), 0, lse)[..., None]) @ v, lse


def normal(*shape, dtype=np.float16, seed=0):
    """q, k and v of one shape."""
    return tuple(np.random.default_rng(seed).standard_normal((3, *shape)).astype(dtype))

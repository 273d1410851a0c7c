import numpy as np


def attention(q, k, v, causal=None, scale=None, left=None, softcap=None, sinks=None):
    """Textbook attention in float64; gives the output and the log-sum-exp."""
    q, k, v = (np.asarray(array, np.float64) for array in (q, k, v))
    if q.ndim > 2:
        k, v = (np.repeat(array, q.shape[-3] // array.shape[-3], axis=-3) for array in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    queries, keys = scores.shape[-2:]
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    diagonal = 0 if causal == "top-left" else keys - queries
    if causal:
        scores = np.where(np.tri(queries, keys, diagonal), scores, -np.inf)
    if left is not None:
        scores = np.where(np.tri(queries, keys, diagonal - left - 1), -np.inf, scores)
    lse = np.logaddexp.reduce(scores, axis=-1)
    if sinks is not None:
        lse = np.logaddexp(lse, sinks[:, None])
    return np.exp(scores - np.where(np.isinf(lse), 0, lse)[..., None]) @ v, lse


def normal(*shape, dtype=np.float16, seed=0):
    """q, k and v of one shape."""
    return tuple(np.random.default_rng(seed).standard_normal((3, *shape)).astype(dtype))

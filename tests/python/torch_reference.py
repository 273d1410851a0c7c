"""Unfused attention in PyTorch, under a mask that is spelled out; and FlashAttention's rule for errors."""

import math

import torch

#: Room for the order of float32 sums, where unfused attention happens to be exact.
FLOAT32_SUMS = 1e-5


def visible(queries, keys, diagonal, causal=False, window=(None, None)):
    """Which keys each query sees, if the first query lies at the key `diagonal`."""
    distance = torch.arange(keys) - (torch.arange(queries)[:, None] + diagonal)
    left, right = (math.inf if side in (None, -1) else side for side in window)
    return (distance >= -left) & (distance <= (0 if causal else right))


def attention(q, k, v, sinks=None, *, mask=None, scale=None, softcap=None):
    """The output and the log-sum-exp, in the precision of q."""
    k, v = (tensor.repeat_interleave(q.shape[-3] // tensor.shape[-3], -3) for tensor in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    if mask is not None:
        scores = scores.masked_fill(~mask.to(q.device), -math.inf)
    # A row with nothing to see gives all its weight to a stand-in for the sink.
    is_empty = scores.isinf().all(-1, keepdim=True)
    if sinks is None:
        sink = torch.zeros_like(scores[..., :1]).masked_fill(~is_empty, -math.inf)
    else:
        sink = sinks.to(q.dtype)[:, None, None].expand(is_empty.shape)
    scores = torch.cat([scores, sink], -1)
    lse = scores.logsumexp(-1)
    if sinks is None:
        lse = lse.masked_fill(is_empty[..., 0], -math.inf)
    return scores.softmax(-1)[..., :-1] @ v, lse


def with_gradients(function, inputs, given, dtype=None):
    """The results of `function` and then the gradients of `inputs`, with those of the results `given`."""
    leaves = [tensor.detach().to(dtype or tensor.dtype).requires_grad_() for tensor in inputs]
    results = function(*leaves)
    results = results if isinstance(results, tuple) else (results,)
    used = [(r, g.to(r.dtype)) for r, g in zip(results, given, strict=False) if g is not None]
    gradients = torch.autograd.grad(
        [r for r, _ in used], leaves, [g for _, g in used], materialize_grads=True
    )
    return [result.detach() for result in results] + list(gradients)


def assert_within_rule(name, ours, unfused, exact, room=0.0):
    """At most twice the error of unfused attention in the inputs' precision, plus one rounding."""
    assert ours.shape == exact.shape, name
    assert torch.equal(ours.isneginf(), exact.isneginf()), name
    rounding = torch.finfo(ours.dtype).eps / 2
    ours, unfused, exact = (t.double().masked_fill(exact.isneginf(), 0) for t in (ours, unfused, exact))
    largest = exact.abs().max().item()
    allowed = 2 * (unfused - exact).abs().max().item() + rounding * largest + FLOAT32_SUMS * max(1, largest)
    error = (ours - exact).abs().max().item()
    assert error <= allowed + room, f"{name} is off by {error:.3g}, and {allowed + room:.3g} is allowed"

"""Every feature of attention together, forward and backward, in seeded random cases against float64."""

import math
import random
from dataclasses import dataclass
from itertools import accumulate, pairwise

import fullwarp
import pytest
import torch
import torch_reference as reference

LENGTHS = (0, 1, 2, 15, 63, 64, 65, 127, 128, 129)
#: Each case has one such sequence, so that the largest errors are not those of a few elements.
LONG = (130, 191, 257, 300)
HEAD_SIZES = ((8, 8), (64, 64), (64, 64), (72, 40), (64, 128), (128, 128), (128, 128), (192, 128), (256, 256))
WINDOW_SIDES = (None, -1, 0, 1, 17, 64, 130, 1000)
NAMES = ("out", "log-sum-exp", "d query", "d key", "d value", "d sinks")


@dataclass
class Batch:
    """Where the sequences lie, as arguments for fullwarp and as masks over B,H,N,D tensors."""

    arguments: dict
    mask: torch.Tensor
    is_query: torch.Tensor
    is_key: torch.Tensor


def batch_of(arguments, size, sequences, causal, window):
    """A sequence is its batch entry, its queries, its keys, and the key at which its first query lies."""
    entries, queries, keys = size
    batch = Batch(
        arguments,
        torch.zeros(entries, 1, queries, keys, dtype=torch.bool),
        torch.zeros(entries, 1, queries, 1, dtype=torch.bool),
        torch.zeros(entries, 1, keys, 1, dtype=torch.bool),
    )
    for entry, (q0, q1), (k0, k1), diagonal in sequences:
        batch.mask[entry, 0, q0:q1, k0:k1] = reference.visible(q1 - q0, k1 - k0, diagonal, causal, window)
        batch.is_query[entry, 0, q0:q1] = batch.is_key[entry, 0, k0:k1] = True
    return batch


def packed_batch(rng, causal, window, device):
    pairs = [(rng.choice(LENGTHS), rng.choice(LENGTHS)) for _ in range(rng.randint(0, 4))]
    pairs.insert(rng.randint(0, len(pairs)), (rng.choice(LONG), rng.choice(LONG)))
    if rng.random() < 0.5:
        pairs = [(queries, queries) for queries, _ in pairs]
    # Only offsets on a GPU may start after 0.
    firsts = [0, 0, 3 if device == "cuda" else 0]
    cu_q, cu_k = (list(accumulate(side, initial=rng.choice(firsts))) for side in zip(*pairs, strict=True))
    sequences = [
        (0, rows, keys, 0 if causal == "top-left" else (keys[1] - keys[0]) - (rows[1] - rows[0]))
        for rows, keys in zip(pairwise(cu_q), pairwise(cu_k), strict=True)
    ]
    size = 1, cu_q[-1] + rng.choice([0, 5]), cu_k[-1] + rng.choice([0, 70])
    offsets = {"cu_seqlens_q": torch.tensor(cu_q, device=device), "cu_seqlens_k": cu_k}
    if cu_k[0] != 0:
        offsets["cu_seqlens_k"] = torch.tensor(cu_k, device=device)
    return batch_of(offsets, size, sequences, causal, window)


def padded_batch(rng, causal, window, names):
    entries, queries, keys = rng.randint(1, 3), rng.choice(LONG), rng.choice(LONG)
    if causal is None and set(window) - {None, -1} and set(names) - {"key_starts"}:
        # Otherwise such a window is refused.
        keys = queries
    size = entries, queries, keys

    def some(name, whole):
        """The first sequence stays long."""
        if name not in names:
            return [whole] * entries
        return [abs(whole - rng.choice([0, 7]))] + [rng.choice(LENGTHS) for _ in range(entries - 1)]

    query_lengths, key_lengths = some("query_lengths", queries), some("key_lengths", keys)
    key_starts = [*map(min, some("key_starts", 0), key_lengths)]
    sequences = []
    for entry, (rows, start, end) in enumerate(zip(query_lengths, key_starts, key_lengths, strict=True)):
        position = {"top-left": 0, "bottom-right": end - rows, None: keys - queries}[causal]
        sequences.append((entry, (0, rows), (start, end), position - start))
    given = {"query_lengths": query_lengths, "key_starts": key_starts, "key_lengths": key_lengths}
    return batch_of({name: given[name] for name in names}, size, sequences, causal, window)


def random_batch(rng, kind, causal, window, device):
    if kind == "packed":
        return packed_batch(rng, causal, window, device)
    names = rng.sample(["query_lengths", "key_starts", "key_lengths"], rng.randint(1, 3))
    return padded_batch(rng, causal, window, names if kind == "padded" else [])


def room_for_sinks(sinks, out, lse, d_out, dtype):
    """A sink's gradient is one sum, whose error in unfused attention may be near 0 by chance.

    This is four times the root of the sum of squares of its terms' roundings.
    """
    weights = (sinks[:, None].double() - lse).exp().nan_to_num(posinf=0)
    terms = weights[..., None] * d_out * out
    return 4 * torch.finfo(dtype).eps / 2 * terms.square().sum((0, 2, 3)).sqrt().max().item()


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("kind", ["dense", "padded", "packed"])
def test_results_and_gradients_meet_flash_attentions_rule(device, kind, seed):
    rng = random.Random(f"{kind} {seed}")
    torch.manual_seed(seed)
    dtype = rng.choice([torch.bfloat16, torch.float16] + [torch.float32] * (4 if device == "cpu" else 0))
    backend = rng.choice(["flash", "flash", "flash-mma" if device == "cuda" else "flash"])
    causal = rng.choice([None, "top-left", "bottom-right"])
    window = rng.choice([(None, None), (rng.choice(WINDOW_SIDES), rng.choice(WINDOW_SIDES))])
    scores = {"scale": rng.choice([None, None, 0.05]), "softcap": rng.choice([None, None, 1.5, 30.0])}
    heads, kv_heads = rng.choice([(2, 2), (4, 2), (3, 1)])
    dim, value_dim = rng.choice(HEAD_SIZES)
    batch = random_batch(rng, kind, causal, window, device)
    entries, _, queries, keys = batch.mask.shape
    is_query, is_key = batch.is_query.to(device), batch.is_key.to(device)

    def noise(heads, rows, columns):
        tensor = torch.randn(entries, heads, rows, columns).to(device, dtype)
        return tensor if rng.random() < 0.5 else tensor.transpose(1, 2).contiguous().transpose(1, 2)

    inputs = [noise(heads, queries, dim), noise(kv_heads, keys, dim), noise(kv_heads, keys, value_dim)]
    if rng.random() < 0.5:
        inputs.append((torch.randn(heads) + 1).to(dtype).float().to(device))
    d_out = noise(heads, queries, value_dim)
    d_lse = noise(heads, queries, 1)[..., 0] if rng.random() < 0.4 else None

    def unfused(*tensors):
        out, lse = reference.attention(*tensors, mask=batch.mask, **scores)
        return out, lse.masked_fill(~is_query[..., 0], -math.inf)

    def fused(q, k, v, sinks=None):
        options = {"causal": causal, "window": window, "sinks": sinks, "backend": backend, "return_lse": True}
        options |= scores | batch.arguments
        if kind != "packed":
            return fullwarp.attention(q, k, v, enable_gqa=True, **options)
        out, lse = fullwarp.attention_varlen(*(t[0].transpose(0, 1) for t in (q, k, v)), **options)
        return out.transpose(0, 1)[None], lse[None]

    exact = reference.with_gradients(unfused, inputs, (d_out, d_lse), torch.float64)
    rounded = reference.with_gradients(unfused, inputs, (d_out, d_lse))
    rooms = [0] * 5 + [room_for_sinks(sinks, *exact[:2], d_out, dtype) for sinks in inputs[3:]]
    for tensor, is_real in zip((d_out, *inputs), (is_query, is_query, is_key, is_key), strict=False):
        tensor.masked_fill_(~is_real, math.nan)
    ours = reference.with_gradients(fused, inputs, (d_out, d_lse))

    for name, *compared in zip(NAMES, ours, rounded, exact, rooms, strict=False):
        reference.assert_within_rule(name, *compared)
    out, _, d_query, d_key, d_value, *_ = ours
    for result, is_real in ((out, is_query), (d_query, is_query), (d_key, is_key), (d_value, is_key)):
        assert not result.masked_fill(is_real, 0).any()
    assert all(map(torch.equal, ours, reference.with_gradients(fused, inputs, (d_out, d_lse))))

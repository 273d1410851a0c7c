"""Times a training step through transformers, with fullwarp's attention and with "sdpa", in turns.

The model has Llama-3-8B's shape and random weights. It has a quarter of the layers and of the vocabulary, so
that each part keeps its share of the time. A step is the forward and backward pass, with the loss and without
an optimizer. Its tokens are one sequence, or six packed by `position_ids`.
"""

import argparse
import statistics
import time
from typing import Any

import fullwarp.torch
import torch
import transformers

IMPLEMENTATIONS = ("sdpa", "fullwarp")
#: Each sequence's share of the tokens, in sixteenths.
BATCHES = {"one sequence": [16], "six packed": [6, 4, 2, 2, 1, 1]}
HEADS, KV_HEADS = 32, 8


def make_model(layers: int, head_size: int, vocabulary: int, tokens: int, device: str) -> Any:
    config = transformers.LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=HEADS * head_size,
        intermediate_size=HEADS * head_size * 7 // 2,
        num_hidden_layers=layers,
        num_attention_heads=HEADS,
        num_key_value_heads=KV_HEADS,
        max_position_embeddings=tokens,
    )
    torch.manual_seed(0)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).train()


def time_step(
    model: Any, implementation: str, ids: torch.Tensor, positions: torch.Tensor
) -> tuple[float, float]:
    """The step's milliseconds, and its loss."""
    model.set_attn_implementation(implementation)
    model.zero_grad()
    synchronize = torch.get_device_module(ids.device).synchronize
    synchronize()
    start = time.perf_counter()
    loss = model(ids, position_ids=positions, labels=ids, use_cache=False).loss
    loss.backward()
    synchronize()
    return 1e3 * (time.perf_counter() - start), loss.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tokens", type=int, default=16384, help="a multiple of 16")
    parser.add_argument("--layers", type=int, default=8)
    parser.add_argument("--head-size", type=int, default=128, help="the model's width is 32 times this")
    parser.add_argument("--vocabulary", type=int, default=128256 // 4)
    parser.add_argument("--turns", type=int, default=5)
    flags = parser.parse_args()
    if flags.tokens <= 0 or flags.tokens % 16:
        parser.error("--tokens must be a positive multiple of 16")

    fullwarp.torch.register()
    model = make_model(flags.layers, flags.head_size, flags.vocabulary, flags.tokens, flags.device)
    ids = torch.randint(flags.vocabulary, (1, flags.tokens), device=flags.device)
    print("batch | sdpa, ms | fullwarp, ms | speed-up (lowest to highest turn) | loss with sdpa, fullwarp")
    for name, shares in BATCHES.items():
        positions = torch.cat([torch.arange(flags.tokens // 16 * share) for share in shares]).to(ids)[None]
        # The first turn warms up.
        losses = [time_step(model, each, ids, positions)[1] for each in IMPLEMENTATIONS]
        turns = [
            [time_step(model, each, ids, positions)[0] for each in IMPLEMENTATIONS]
            for _ in range(flags.turns)
        ]
        theirs, ours = map(statistics.median, zip(*turns, strict=True))
        ratios = [sdpa_ms / our_ms for sdpa_ms, our_ms in turns]
        speed_up = f"{theirs / ours:.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"
        print(
            f"{name} | {theirs:.1f} | {ours:.1f} | {speed_up} | {losses[0]:.4f}, {losses[1]:.4f}", flush=True
        )


if __name__ == "__main__":
    main()

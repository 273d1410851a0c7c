"""A llama model with random weights, written by llama.cpp's own gguf package."""

import gguf
import numpy as np


def add_tokenizer(writer, vocabulary):
    """Bytes, with which any prompt can be spelled, and then words."""
    words = vocabulary - 259
    writer.add_tokenizer_model("llama")
    writer.add_token_list(
        ["<unk>", "<s>", "</s>", *(f"<0x{i:02X}>" for i in range(256)), *(f"▁w{i}" for i in range(words))]
    )
    kinds = gguf.TokenType
    writer.add_token_types(
        [kinds.UNKNOWN, *[kinds.CONTROL] * 2, *[kinds.BYTE] * 256, *[kinds.NORMAL] * words]
    )
    writer.add_token_scores([0.0] * vocabulary)


def write_model(
    path, width=64, hidden=128, layers=2, heads=4, kv_heads=2, vocabulary=256, context=4096, speaks=False
):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(context)
    writer.add_embedding_length(width)
    writer.add_block_count(layers)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(vocabulary)
    if speaks:
        add_tokenizer(writer, vocabulary)
    else:
        writer.add_tokenizer_model("none")
    writer.add_array("general.tags", ["random", "weights"])

    random = np.random.default_rng(0)
    kv_width = width // heads * kv_heads
    block = {
        "attn_norm": (width,),
        "ffn_norm": (width,),
        "attn_q": (width, width),
        "attn_k": (kv_width, width),
        "attn_v": (kv_width, width),
        "attn_output": (width, width),
        "ffn_gate": (hidden, width),
        "ffn_up": (hidden, width),
        "ffn_down": (width, hidden),
    }
    shapes = {"token_embd": (vocabulary, width), "output_norm": (width,)}
    shapes |= {f"blk.{i}.{name}": shape for i in range(layers) for name, shape in block.items()}
    if speaks:
        shapes["output"] = (vocabulary, width)
    for name, shape in shapes.items():
        values = random.normal(0, 0.02, shape).astype(np.float16)
        if name == "output":
            # Its likeliest token is then always a word, and never half a character.
            values[:259] = 0
        writer.add_tensor(f"{name}.weight", values if len(shape) > 1 else np.ones(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path

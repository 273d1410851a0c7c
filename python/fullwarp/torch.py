"""PyTorch glue. Importing it defines `torch.ops.fullwarp`, which a saved program needs before it loads."""

import fullwarp._torch_op  # noqa: F401
from fullwarp._transformers import attention_forward

__all__ = ["register"]


def register(name: str = "fullwarp") -> None:
    """Lets Hugging Face transformers load a model with `attn_implementation=name`."""
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.masking_utils import sdpa_mask

    AttentionInterface.register(name, attention_forward)
    # Without a mask function, transformers would drop the padding and pass no mask at all.
    AttentionMaskInterface.register(name, sdpa_mask)

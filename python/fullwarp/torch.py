"""PyTorch glue. Importing it defines `torch.ops.fullwarp`, which a saved program needs before it loads."""

import fullwarp._torch_op  # noqa: F401
from fullwarp._sdpa import disable, enable, report
from fullwarp._sdpa_report import Calls, Report
from fullwarp._transformers import attention_forward
from fullwarp._transformers_mask import make_mask
from fullwarp._transformers_models import check_models_on_selection
from fullwarp._transformers_packing import find_packing_despite_a_cache
from fullwarp._transformers_positions import pass_on_positions

__all__ = ["Calls", "Report", "disable", "enable", "register", "report"]


def register(name: str = "fullwarp") -> None:
    """Lets Hugging Face transformers load a model with `attn_implementation=name`.

    A model for which that is not known to be right raises NotImplementedError, when it is loaded or called.
    """
    from transformers import AttentionInterface, AttentionMaskInterface

    if name == "eager" or any(word in name for word in ("flash", "flex_attention", "paged", "/")):
        raise ValueError(f"transformers gives the name {name!r} a meaning of its own. Choose another")
    check_models_on_selection(name)
    find_packing_despite_a_cache(name)
    pass_on_positions(name)
    AttentionInterface.register(name, attention_forward)
    # Without a mask function, transformers would drop the padding and pass no mask at all.
    AttentionMaskInterface.register(name, make_mask)


if __name__ == "__main__":
    from fullwarp._sdpa_command import main

    main()

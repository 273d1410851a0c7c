"""Brings a text encoder's `position_ids` to our attention function, where they may show packing.

Some, such as ModernBERT, use the positions only for their embeddings, but hand other keywords to each layer.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from fullwarp._transformers_models import makes_masks_for_interface, mask_ignores_positions, subclasses

#: A layer may have a `position_ids` of its own, so they travel under another name.
POSITIONS_KEYWORD = "fullwarp_position_ids"
_REGISTERED_NAMES: set[str] = set()
_WRAPPED_CLASSES: set[type] = set()


def _wrap_forward(model_class: Any) -> None:
    """A hook would not do, since wrappers such as PEFT's call `forward` directly."""
    forward: Callable[..., Any] | None = vars(model_class).get("forward")
    if forward is None or model_class in _WRAPPED_CLASSES:
        return
    if not model_class.__module__.startswith("transformers.models."):
        return
    if not (mask_ignores_positions(model_class.config_class) and makes_masks_for_interface(model_class)):
        return
    parameters = list(inspect.signature(forward).parameters)
    if "position_ids" not in parameters or "kwargs" not in parameters:
        return
    index = parameters.index("position_ids") - 1

    @wraps(forward)
    def forward_with_positions(self: Any, *arguments: Any, **keywords: Any) -> Any:
        positions = arguments[index] if len(arguments) > index else keywords.get("position_ids")
        if positions is not None and self.config._attn_implementation in _REGISTERED_NAMES:
            keywords[POSITIONS_KEYWORD] = positions
        return forward(self, *arguments, **keywords)

    _WRAPPED_CLASSES.add(model_class)
    model_class.forward = forward_with_positions


def pass_on_encoder_positions(name: str) -> None:
    """From now on, encoders with this implementation give their positions to each attention layer."""
    from transformers import PreTrainedModel

    post_init: Callable[..., None] = PreTrainedModel.post_init

    @wraps(post_init)
    def wrap_and_post_init(model: Any) -> None:
        for model_class in type(model).__mro__:
            _wrap_forward(model_class)
        post_init(model)

    if not _REGISTERED_NAMES:
        PreTrainedModel.post_init = wrap_and_post_init
        for model_class in subclasses(PreTrainedModel):
            _wrap_forward(model_class)
    _REGISTERED_NAMES.add(name)

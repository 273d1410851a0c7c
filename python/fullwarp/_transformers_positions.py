"""Brings the `position_ids` that a model is called with to our attention function, if its masks ignore them.

There they may show packing. Some models, such as ModernBERT and Qwen2-VL, use them only for embeddings, but
hand unknown keywords to each layer. Others hand on positions of their own, which are not worth reading.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from fullwarp._transformers_models import makes_masks_for_interface, mask_ignores_positions, subclasses

#: A layer may have a `position_ids` of its own, so they travel under another name.
POSITIONS_KEYWORD = "fullwarp_position_ids"
_REGISTERED_NAMES: set[str] = set()
_WRAPPED_CLASSES: set[type] = set()


def _add_positions(model: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if model.config._attn_implementation not in _REGISTERED_NAMES:
        return arguments, keywords
    index = model._fullwarp_positions_index
    positions = arguments[index] if len(arguments) > index else keywords.get("position_ids")
    if isinstance(positions, torch.Tensor) and positions.ndim == 1:
        positions = positions[None]
    return arguments, keywords | {POSITIONS_KEYWORD: positions}


def _wrap_forward(model_class: Any) -> None:
    """A hook alone would not do, since wrappers such as PEFT's call `forward` directly."""
    forward: Callable[..., Any] | None = vars(model_class).get("forward")
    if forward is None or model_class in _WRAPPED_CLASSES:
        return
    if not model_class.__module__.startswith("transformers.models."):
        return
    # A head passes the positions on to the model inside it, which makes the masks.
    if not (mask_ignores_positions(model_class.config_class) and makes_masks_for_interface(model_class)):
        return
    parameters = list(inspect.signature(forward).parameters)
    if "position_ids" not in parameters or "kwargs" not in parameters:
        return

    @wraps(forward)
    def forward_with_positions(self: Any, *arguments: Any, **keywords: Any) -> Any:
        return forward(self, *arguments, **_add_positions(self, arguments, keywords)[1])

    _WRAPPED_CLASSES.add(model_class)
    model_class._fullwarp_positions_index = parameters.index("position_ids") - 1
    model_class.forward = forward_with_positions


def _wrap_classes_of(model: Any) -> None:
    for model_class in type(model).__mro__:
        _wrap_forward(model_class)


def _hook_replaced_forwards(model: Any) -> None:
    """Accelerate replaces an instance's `forward`, and may have kept the one from before `register`."""
    for part in model.modules():
        is_replaced = isinstance(part, tuple(_WRAPPED_CLASSES)) and "forward" in vars(part)
        if is_replaced and _add_positions not in part._forward_pre_hooks.values():
            part.register_forward_pre_hook(_add_positions, with_kwargs=True)


def _run_after(owner: type, method_name: str, action: Callable[[Any], None]) -> None:
    method: Callable[..., Any] = getattr(owner, method_name)

    @wraps(method)
    def method_and_action(model: Any, *arguments: Any, **keywords: Any) -> Any:
        result = method(model, *arguments, **keywords)
        action(model)
        return result

    setattr(owner, method_name, method_and_action)


def pass_on_positions(name: str) -> None:
    """From now on, such models with this implementation give their positions to each attention layer."""
    from transformers import PreTrainedModel

    if not _REGISTERED_NAMES:
        for model_class in subclasses(PreTrainedModel):
            _wrap_forward(model_class)
        # Other classes are imported later, to make a model or to unpickle one.
        _run_after(PreTrainedModel, "post_init", _wrap_classes_of)
        _run_after(PreTrainedModel, "__setstate__", _wrap_classes_of)
        _run_after(PreTrainedModel, "set_attn_implementation", _hook_replaced_forwards)
    _REGISTERED_NAMES.add(name)

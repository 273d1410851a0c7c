"""Looks at the `position_ids` that a model is called with, where its own code would lose their packing.

Some models, such as ModernBERT and Qwen2-VL, use them only for embeddings, but hand unknown keywords to each
layer. So the positions can reach our attention function. Where that would not be enough, packing is refused.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import torch

from fullwarp._transformers_models import (
    calls_interface,
    cannot_pack,
    has_rotary_positions,
    makes_masks_for_interface,
    mask_ignores_positions,
    subclasses,
    takes_coordinates,
)
from fullwarp._transformers_packing import packed_positions_of_coordinates, shows_packing

#: A layer may have a `position_ids` of its own, so they travel under another name.
POSITIONS_KEYWORD = "fullwarp_position_ids"
_REGISTERED_NAMES: set[str] = set()
_WRAPPED_CLASSES: set[type] = set()


class _Forward(NamedTuple):
    """What a model's `forward` takes, and what it does with positions."""

    parameters: tuple[str, ...]
    can_pack: bool
    #: Offsets alone would leave its positions counting along the row.
    needs_positions: bool
    mask_ignores_positions: bool
    takes_coordinates: bool


def _check_packing(name: str, forward: _Forward, given: dict[str, Any], positions: Any) -> None:
    mask, has_offsets = given.get("attention_mask"), given.get("cu_seq_lens_q") is not None
    if not forward.can_pack:
        # A decoder is handed its encoder's positions, which do not go with its own mask.
        is_own = isinstance(positions, torch.Tensor) and given.get("encoder_hidden_states") is None
        has_rows = is_own and positions.ndim == 2 and positions.shape[1] > 1
        if has_offsets or (has_rows and shows_packing(positions, mask)):
            raise NotImplementedError(
                f"fullwarp cannot give each packed sequence its own result in {name}. Put each sequence into "
                "a row of its own, and pad the rows"
            )
    # Beside the caller's own blocks, offsets change nothing.
    elif has_offsets and positions is None and forward.needs_positions and getattr(mask, "ndim", 0) != 4:
        raise NotImplementedError(
            f"fullwarp needs `position_ids` beside `cu_seq_lens_q`, or {name} would count positions along "
            "the whole row. Pass position_ids that restart with each sequence"
        )


def _prepare_call(model: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if model.config._attn_implementation not in _REGISTERED_NAMES:
        return arguments, keywords
    forward: _Forward = model._fullwarp_forward
    given = dict(zip(forward.parameters, arguments, strict=False)) | keywords
    positions: Any = given.get("position_ids")
    has_offsets = given.get("cu_seq_lens_q") is not None
    axes = positions.ndim if isinstance(positions, torch.Tensor) else 0
    if axes == 1:
        positions = positions[None]
    elif axes == 3 and forward.takes_coordinates and positions.shape[-1] > 1 and not has_offsets:
        positions = packed_positions_of_coordinates(positions)
    _check_packing(type(model).__name__, forward, given, positions)
    if forward.mask_ignores_positions:
        keywords = keywords | {POSITIONS_KEYWORD: positions}
    return arguments, keywords


def _describe_forward(model_class: Any, parameters: tuple[str, ...]) -> _Forward | None:
    """None if the model needs no help. A head passes its arguments on to the model inside it."""
    config_class = model_class.config_class
    if config_class is None or "input_ids" not in parameters or "kwargs" not in parameters:
        return None
    if cannot_pack(config_class) or ("position_ids" not in parameters and calls_interface(model_class)):
        return _Forward(parameters, False, False, False, False)
    if not makes_masks_for_interface(model_class):
        return None
    needs_positions, is_ignored = not has_rotary_positions(config_class), mask_ignores_positions(config_class)
    if not (needs_positions or is_ignored):
        return None
    return _Forward(parameters, True, needs_positions, is_ignored, takes_coordinates(config_class))


def _wrap_forward(model_class: Any) -> None:
    """A hook alone would not do, since wrappers such as PEFT's call `forward` directly."""
    forward: Callable[..., Any] | None = vars(model_class).get("forward")
    if forward is None or model_class in _WRAPPED_CLASSES:
        return
    if not model_class.__module__.startswith("transformers.models."):
        return
    description = _describe_forward(model_class, tuple(inspect.signature(forward).parameters)[1:])
    if description is None:
        return

    @wraps(forward)
    def prepared_forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
        return forward(self, *arguments, **_prepare_call(self, arguments, keywords)[1])

    _WRAPPED_CLASSES.add(model_class)
    model_class._fullwarp_forward = description
    model_class.forward = prepared_forward


def _wrap_classes_of(model: Any) -> None:
    for model_class in type(model).__mro__:
        _wrap_forward(model_class)


def _hook_replaced_forwards(model: Any) -> None:
    """Accelerate replaces an instance's `forward`, and may have kept the one from before `register`."""
    for part in model.modules():
        is_replaced = isinstance(part, tuple(_WRAPPED_CLASSES)) and "forward" in vars(part)
        if is_replaced and _prepare_call not in part._forward_pre_hooks.values():
            part.register_forward_pre_hook(_prepare_call, with_kwargs=True)


def _run_after(owner: type, method_name: str, action: Callable[[Any], None]) -> None:
    method: Callable[..., Any] = getattr(owner, method_name)

    @wraps(method)
    def method_and_action(model: Any, *arguments: Any, **keywords: Any) -> Any:
        result = method(model, *arguments, **keywords)
        action(model)
        return result

    setattr(owner, method_name, method_and_action)


def pass_on_positions(name: str) -> None:
    """From now on, such models with this implementation give their positions to each layer, or refuse."""
    from transformers import PreTrainedModel

    if not _REGISTERED_NAMES:
        for model_class in subclasses(PreTrainedModel):
            _wrap_forward(model_class)
        # Other classes are imported later, to make a model or to unpickle one.
        _run_after(PreTrainedModel, "post_init", _wrap_classes_of)
        _run_after(PreTrainedModel, "__setstate__", _wrap_classes_of)
        _run_after(PreTrainedModel, "set_attn_implementation", _hook_replaced_forwards)
    _REGISTERED_NAMES.add(name)

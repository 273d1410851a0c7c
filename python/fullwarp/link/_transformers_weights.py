"""What transformers' `from_pretrained` does beyond loading tensors by name."""

import contextlib
import re
import sys
from collections.abc import Collection
from typing import Any

import torch

#: Checkpoints of BERT's time have these.
_OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


def is_a(value: Any, class_name: str) -> bool:
    transformers = sys.modules.get("transformers")
    # Asking transformers for the class would import much of it.
    return transformers is not None and any(
        kind.__name__.lower() == class_name.lower() and kind.__module__.startswith("transformers.")
        for kind in type(value).__mro__
    )


def build(config: Any, shared_class: str) -> Any:
    """The model on the meta device, of the sharer's class or else of the config's."""
    transformers = sys.modules["transformers"]
    names = [shared_class] if shared_class else config.architectures or ["unknown"]
    place, _, name = names[0].rpartition(".")
    kind = getattr(transformers, name, None)
    if kind is None or (place and place != kind.__module__):
        raise ValueError(
            f"the model's class is {names[0]}, which transformers lacks. Build it on the meta device"
        )
    with torch.device("meta"):
        return kind._from_config(config)


def prepare(model: Any) -> None:
    if not all(parameter.is_meta for parameter in model.parameters()):
        return
    # accelerate's `init_empty_weights` leaves them apart.
    model.tie_weights()
    if model.can_generate() and model.config.name_or_path:
        # Not every model has such a file.
        with contextlib.suppress(OSError):
            model.generation_config = type(model.generation_config).from_pretrained(model.config.name_or_path)


def renamed(model: Any, names: Collection[str], shared: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The tensors by the model's names, without those that it expects to leave out."""
    prefix = model.base_model_prefix + "."
    has_prefix = any(name.startswith(prefix) for name in shared)
    parts = {name.removeprefix(prefix).partition(".")[0] for name in names}
    unused = [
        r"(^|\.)position_ids$",
        r"rotary_emb\.inv_freq$",
        *(model._keys_to_ignore_on_load_unexpected or ()),
    ]
    tensors = {}
    for name, tensor in shared.items():
        new = re.sub(r"LayerNorm\.(gamma|beta)$", lambda match: _OLD_NAMES[match[0]], name)
        spellings = [name, new, new.removeprefix(prefix) if has_prefix else prefix + new]
        if found := next((spelling for spelling in spellings if spelling in names), None):
            tensors[found] = tensor
            continue
        # A checkpoint may have the output layers of other tasks.
        part = name.removeprefix(prefix).partition(".")[0]
        is_outside = has_prefix and not name.startswith(prefix)
        is_of_a_head = name.startswith("cls.seq_relationship.") or (
            part not in parts and (is_outside or part == "pooler")
        )
        if not is_of_a_head and not any(re.search(pattern, name) for pattern in unused):
            tensors[name] = tensor
    return tensors


def _initialize(model: Any, name: str, fill: int) -> torch.Tensor:
    path, _, attribute = name.rpartition(".")
    owner = maker = model
    for step in filter(None, path.split(".")):
        owner = getattr(owner, step)
        maker = owner if is_a(owner, "PreTrainedModel") else maker
    # The owner's other tensors are hidden, since they may be read-only, or slow to initialise.
    kept = dict(owner._parameters), dict(owner._buffers)
    try:
        for tensors, originals in zip((owner._parameters, owner._buffers), kept, strict=True):
            tensors.update(
                {key: value.detach().to("meta") for key, value in originals.items() if value is not None}
            )
        owner._buffers[attribute] = torch.full_like(kept[1][attribute], fill, device="cpu")
        with torch.no_grad(), torch.device("cpu"):
            maker._init_weights(owner)
        made: torch.Tensor = owner._buffers[attribute]
        return made
    finally:
        owner._parameters.update(kept[0])
        owner._buffers.update(kept[1])


def compute_buffers(model: Any, names: list[str]) -> dict[str, torch.Tensor]:
    """Those that the model can compute, such as a rotary embedding's frequencies."""
    # One that it leaves alone keeps what it was filled with.
    pairs = {name: (_initialize(model, name, 0), _initialize(model, name, 1)) for name in names}
    return {name: first for name, (first, second) in pairs.items() if torch.equal(first, second)}

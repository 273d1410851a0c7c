"""Takes a PyTorch module's tensors out, and puts shared ones in."""

from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from torch import nn

from fullwarp import _core
from fullwarp.link import _read_only, _transformers_weights


class Place(NamedTuple):
    """Where a module keeps a parameter or a buffer."""

    owner: nn.Module
    attribute: str
    tensor: torch.Tensor

    @property
    def is_stored(self) -> bool:
        """Whether a checkpoint has it."""
        return self.attribute not in self.owner._non_persistent_buffers_set


def unwrap(module: nn.Module) -> nn.Module:
    while (
        isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel)
        or "_orig_mod" in module._modules
    ):
        module = next(module.children())
    return module


def _places_of(module: nn.Module) -> dict[str, Place]:
    return {
        f"{prefix}.{attribute}".removeprefix(".").replace("_orig_mod.", ""): Place(owner, attribute, tensor)
        for prefix, owner in unwrap(module).named_modules(remove_duplicate=False)
        for attribute, tensor in (*owner._parameters.items(), *owner._buffers.items())
        if tensor is not None
    }


def tensors_of(module: nn.Module) -> dict[str, torch.Tensor]:
    tensors = {name: place.tensor for name, place in _places_of(module).items()}
    known = set(map(id, tensors.values()))
    for name, value in module.state_dict(keep_vars=True).items():
        if id(value) not in known:
            raise TypeError(f"{name} is neither a parameter nor a buffer, so a worker would not get it")
    for name, tensor in tensors.items():
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise TypeError(f"{name} is a {type(tensor).__name__}, which is more than its memory")
    return tensors


def to_torch(array: _core.Tensor) -> torch.Tensor:
    has_no_type = array.dtype.startswith("float6") or (
        array.dtype.startswith("float4") and array.shape[-1] % 2
    )
    return torch.from_dlpack(array.as_bytes() if has_no_type else array)


def _refuse(problem: str, names: Collection[str], remedy: str) -> None:
    if names:
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        raise ValueError(f"{problem}: {', '.join([*names][:3])}{more}. {remedy}")


def _match(places: dict[str, Place], shared: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """A file has a tied tensor under only one of its names."""
    tied = {id(place.tensor): shared[name] for name, place in places.items() if name in shared}
    matched = {name: shared.get(name, tied.get(id(place.tensor))) for name, place in places.items()}
    return {name: tensor for name, tensor in matched.items() if tensor is not None}


def _put(places: dict[str, Place], values: dict[str, torch.Tensor]) -> None:
    made: dict[object, torch.Tensor] = {}
    for name, value in values.items():
        owner, attribute, _ = places[name]
        is_parameter = attribute in owner._parameters
        # Tied weights stay one object, which is how optimisers and transformers know them.
        key = (is_parameter, value.data_ptr() or name, value.dtype, value.shape, value.stride())
        if key not in made:
            made[key] = nn.Parameter(value, requires_grad=False) if is_parameter else value
            if value.is_cuda:
                made[key] = _read_only.protect(made[key])
        if value.is_cuda:
            _read_only.protect_loading(owner)
        setattr(owner, attribute, made[key])


def assign(module: Any, shared: dict[str, torch.Tensor], strict: bool) -> nn.Module:
    """The module's tensors change only once all are known to fit."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"attach takes a module or a transformers config, and not a {type(module).__name__}")
    device = next(iter(shared.values())).device
    model = unwrap(module)
    is_transformers = _transformers_weights.is_a(model, "PreTrainedModel")
    if is_transformers:
        _transformers_weights.tie(model)
    places = _places_of(model)
    if is_transformers:
        shared = _transformers_weights.renamed(model, places, shared)
    values = _match(places, shared)
    rest = {name: place for name, place in places.items() if name not in values}
    _refuse(
        "the shared tensors have other shapes than the module's",
        [
            f"{name} is {[*value.shape]} and not {[*places[name].tensor.shape]}"
            for name, value in values.items()
            if not nn.parameter.is_lazy(places[name].tensor) and value.shape != places[name].tensor.shape
        ],
        "Build the module as the sharer did",
    )
    load_it = "If the model's own loading code renames or computes them, load it so, and share the module"
    _refuse(
        "the module has tensors that are not shared",
        [
            name
            for name, place in rest.items()
            if place.is_stored and (strict or place.tensor.is_meta or not values)
        ],
        f"{load_it}. With strict=False it keeps its own, unless they are on the meta device",
    )
    _refuse(
        "the module has no place for these shared tensors",
        [name for name in shared if strict and name not in places],
        "Give strict=False to leave them out",
    )
    own = {name: place.tensor for name, place in rest.items()}
    if is_transformers:
        own |= _transformers_weights.compute_buffers(model, [name for name in own if own[name].is_meta])
    _refuse(
        "these buffers are on the meta device, and not shared",
        [name for name in own if own[name].is_meta],
        load_it,
    )
    _put(places, values)
    for name, tensor in own.items():
        if isinstance(tensor, nn.Parameter):
            tensor.data = tensor.data.to(device)
        else:
            setattr(places[name].owner, places[name].attribute, tensor.to(device))
    return module.eval()

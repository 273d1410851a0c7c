"""Takes a PyTorch module's tensors out, and puts shared ones in."""

from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from fullwarp import _core
from fullwarp.link import _read_only, _transformers_weights

_LOAD_IT = "If the model's own loading code renames or computes them, load it that way and share the module"
_MODULES_OWN = frozenset(vars(nn.Module()))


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


def _without_adapters(places: dict[str, Place], shared: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """PEFT moves each layer that it adapts."""
    moved = {name.removeprefix("base_model.model.").replace(".base_layer.", "."): name for name in places}
    return {name if name in places else moved.get(name, name): tensor for name, tensor in shared.items()}


def _attributes_on_meta(model: nn.Module, places: dict[str, Place]) -> list[str]:
    """PyTorch computes garbage with some of these, and raises no error."""
    known = {id(place.tensor) for place in places.values()}
    return [
        f"{prefix}.{name}".removeprefix(".")
        for prefix, owner in model.named_modules()
        for name, value in vars(owner).items()
        # The old weight and spectral normalisations compute theirs before each call.
        if value is not None
        and name not in _MODULES_OWN
        and not {f"{name}_g", f"{name}_orig"} & owner._parameters.keys()
        if any(
            isinstance(leaf, torch.Tensor) and leaf.is_meta and id(leaf) not in known
            for leaf in tree_leaves(value)
        )
    ]


def _require_fit(
    places: dict[str, Place], shared: dict[str, torch.Tensor], values: dict[str, torch.Tensor], strict: bool
) -> None:
    _refuse(
        "the shared tensors have other shapes than the module's",
        [
            f"{name} is {[*value.shape]} and not {[*places[name].tensor.shape]}"
            for name, value in values.items()
            if not nn.parameter.is_lazy(places[name].tensor) and value.shape != places[name].tensor.shape
        ],
        "Build the module as the sharer did",
    )
    missing = {name: place.tensor for name, place in places.items() if name not in values and place.is_stored}
    unused = {name: tensor for name, tensor in shared.items() if name not in places}
    # Even with strict=False, the module would then keep random weights where shared ones were meant.
    by_shape = {tensor.shape: name for name, tensor in unused.items() if tensor.ndim > 1}
    _refuse(
        "the shared tensors seem to have other names than the module's",
        [
            f"{name} may be {by_shape[own.shape]}"
            for name, own in missing.items()
            if not nn.parameter.is_lazy(own) and own.shape in by_shape
        ],
        _LOAD_IT,
    )
    _refuse(
        "the module has tensors that are not shared",
        [name for name, own in missing.items() if strict or own.is_meta or not values],
        "With strict=False it keeps its own, unless they are on the meta device",
    )
    _refuse(
        "the module has no place for these shared tensors",
        unused if strict else [],
        "Give strict=False to leave them out",
    )


def _own_buffers(
    model: nn.Module, places: dict[str, Place], values: dict[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    """Those that a transformers model computes from its config, unless the sharer's are the same."""
    names = [
        name
        for name, place in places.items()
        if not place.is_stored and (place.tensor.is_meta or name in values)
    ]
    return {
        name: own
        for name, own in _transformers_weights.compute_buffers(model, names).items()
        if name not in values or not torch.allclose(own.to(values[name].dtype), values[name].cpu(), atol=0)
    }


def _put(places: dict[str, Place], values: dict[str, torch.Tensor]) -> None:
    made: dict[object, torch.Tensor] = {}
    reused: set[int] = set()
    for name, value in values.items():
        owner, attribute, old = places[name]
        is_parameter = attribute in owner._parameters
        # Tied weights stay one object, which is how optimisers and transformers know them.
        key = (is_parameter, value.data_ptr() or name, value.dtype, value.shape, value.stride())
        if key not in made:
            made[key] = nn.Parameter(value, requires_grad=False) if is_parameter else value
            # An optimiser may hold the old object.
            if is_parameter and type(old) is nn.Parameter and not old.is_meta and id(old) not in reused:
                reused.add(id(old))
                made[key] = old.requires_grad_(False)
                old.grad, old.data = None, value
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
        _transformers_weights.prepare(model)
    places = _places_of(model)
    shared = _without_adapters(places, shared)
    if is_transformers:
        shared = _transformers_weights.renamed(model, places, shared)
    values = _match(places, shared)
    _require_fit(places, shared, values, strict)
    own = {name: place.tensor for name, place in places.items() if name not in values}
    own |= _own_buffers(model, places, values) if is_transformers else {}
    _refuse(
        "these buffers are on the meta device, and not shared",
        [name for name in own if own[name].is_meta],
        _LOAD_IT,
    )
    _refuse(
        "these attributes have tensors on the meta device, and are not shared",
        _attributes_on_meta(model, places),
        "Register them as buffers, or do not build the module on the meta device",
    )
    # A new layer follows the layers beside it, as from float32 to bfloat16.
    casts = {
        (places[name].tensor.dtype, value.dtype)
        for name, value in values.items()
        if value.ndim > 1 and value.is_floating_point()
    }
    dtypes = dict(casts) if len(casts) == 1 else {}
    _put(places, {name: value for name, value in values.items() if name not in own})
    for name, tensor in own.items():
        if isinstance(tensor, nn.Parameter):
            tensor.data = tensor.data.to(device, dtypes.get(tensor.dtype, tensor.dtype))
        else:
            setattr(places[name].owner, places[name].attribute, tensor.to(device))
    return module.eval()

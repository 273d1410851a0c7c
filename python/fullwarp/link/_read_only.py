"""A kernel that writes to a GPU's shared weights has a fault. PyTorch's own writers get a copy first."""

import functools
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

#: A forward pass may update such a buffer, as batch normalisation does.
_LARGEST_COPIED_BUFFER = 64 << 10
_ADDRESS = "_fullwarp_read_only_address"


def _make_own(tensor: torch.Tensor) -> None:
    if getattr(tensor, _ADDRESS, None) == tensor.data_ptr():
        tensor.data = tensor.detach().clone()


def _before_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if hasattr(parameter, _ADDRESS) and (parameter.requires_grad or parameter.grad is not None):
                _make_own(parameter)
                delattr(parameter, _ADDRESS)


def _before_loading(
    module: nn.Module, state: dict[str, Any], prefix: str, options: dict[str, Any], *_: Any
) -> None:
    for name, tensor in (*module._parameters.items(), *module._buffers.items()):
        if tensor is not None and prefix + name in state and not options.get("assign_to_params_buffers"):
            _make_own(tensor)


@functools.cache
def _protect_from_optimizers() -> None:
    register_optimizer_step_pre_hook(_before_step)


def protect(tensor: torch.Tensor) -> torch.Tensor:
    """Gives the tensor that a module may use in its place."""
    if not isinstance(tensor, nn.Parameter) and tensor.nbytes <= _LARGEST_COPIED_BUFFER:
        return tensor.clone()
    _protect_from_optimizers()
    setattr(tensor, _ADDRESS, tensor.data_ptr())
    return tensor


def protect_loading(module: nn.Module) -> None:
    if all(
        getattr(hook, "hook", None) is not _before_loading
        for hook in module._load_state_dict_pre_hooks.values()
    ):
        module.register_load_state_dict_pre_hook(_before_loading)

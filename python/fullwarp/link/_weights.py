import atexit
import logging
import math
import os
import sys
import time
from collections.abc import Mapping
from typing import Any

from fullwarp import _core
from fullwarp.link._arguments import DLPACK_CUDA, device_of, stream_handle, to_core

#: So that a name stays shared although the caller keeps no handle.
_shared: dict[str, _core.SharedWeights] = {}
atexit.register(_shared.clear)


class SharedWeights:
    """One version of a model, which is offered until `close()`, a new version, or this process's end."""

    def __init__(self, name: str, device: str, weights: _core.SharedWeights) -> None:
        self.name, self.device, self.nbytes, self._weights = name, device, weights.nbytes, weights

    def wait(self, timeout: float | None = None) -> bool:
        """Keeps this process alive until the version is closed or replaced. False at the timeout."""
        end = time.monotonic() + (math.inf if timeout is None else timeout)
        # In steps, so that Ctrl-C ends it.
        while not self._weights.wait_until_ended(min(max(end - time.monotonic(), 0), 0.1)):
            if time.monotonic() >= end:
                return False
        return True

    def close(self) -> None:
        """Frees the name. Workers keep their tensors."""
        self._weights.close()

    def __enter__(self) -> "SharedWeights":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _device_for(tensors: Mapping[str, Any]) -> str:
    places = {
        tensor.__dlpack_device__() for tensor in tensors.values() if hasattr(tensor, "__dlpack_device__")
    }
    gpus = {index for kind, index in places if kind == DLPACK_CUDA}
    if len(gpus) > 1:
        raise ValueError(
            "the model is on several GPUs. Give one device, or share each part under its own name"
        )
    return f"cuda:{gpus.pop()}" if gpus else "cpu"


def _share_tensors(model: Any, name: str, device: Any) -> tuple[str, _core.SharedWeights]:
    torch = sys.modules.get("torch")
    tensors, class_name = model, ""
    if torch is not None and isinstance(model, torch.nn.Module):
        from fullwarp.link import _modules

        kind = type(_modules.unwrap(model))
        tensors, class_name = _modules.tensors_of(model), f"{kind.__module__}.{kind.__name__}"
    if not isinstance(tensors, Mapping):
        raise TypeError(f"share takes a module, a state dict or a path, and not a {type(model).__name__}")
    for key, tensor in tensors.items():
        if getattr(tensor, "is_meta", False):
            raise ValueError(f"{key} is on the meta device, so it has no values to share")
    device, gpu = device_of(_device_for(tensors) if device is None else device)
    stream = stream_handle(None, gpu)
    arrays = {}
    for key, tensor in tensors.items():
        try:
            arrays[key] = to_core(tensor, stream, gpu)
        except (TypeError, BufferError, RuntimeError) as error:
            raise TypeError(f"{key} cannot be shared: {error}") from error
    return device, _core.SharedWeights.from_tensors(name, arrays, device, class_name.encode(), stream)


def share(model: Any, name: str, *, device: Any = None) -> SharedWeights:
    """Keeps one copy of a module, a state dict, or a safetensors file or folder for any process to `attach`.

    The copy is on `device`: by default where the tensors are, or for a path on the CPU. It replaces any
    earlier version of that name in one step. `model` itself is left as it is.
    """
    if not isinstance(name, str):
        raise TypeError("give the model and then its name, as share(model, 'llama')")
    if isinstance(model, str | os.PathLike):
        device, _ = device_of(device or "cpu")
        weights = _core.SharedWeights.from_safetensors(name, os.fsencode(os.path.expanduser(model)), device)
    else:
        device, weights = _share_tensors(model, name, device)
    _shared[name] = weights
    return SharedWeights(name, device, weights)


def _wait_for(name: str, timeout: float | None) -> tuple[dict[str, _core.Tensor], bytes]:
    if timeout is None:
        try:
            return _core.attach(name, 3)
        except TimeoutError as error:
            logging.getLogger("fullwarp").warning("fullwarp: %s. Waiting for it", error)
    return _core.attach(name, timeout)


def attach(name: str, module: Any = None, *, strict: bool = True, timeout: float | None = None) -> Any:
    """Gives `module` the latest weights of that name with no copy, and returns it frozen and in eval mode.

    `module` may be on the meta device, or be a transformers config. Without one, the result is a state dict.
    With `strict=False`, the module keeps the tensors that are not shared, and need not use all that are.
    """
    if not isinstance(name, str):
        raise TypeError("give the name and then the module, as attach('llama', model)")
    from fullwarp.link import _modules, _transformers_weights

    arrays, class_name = _wait_for(name, timeout)
    tensors = {key: _modules.to_torch(array) for key, array in arrays.items()}
    if module is None:
        return tensors
    if _transformers_weights.is_a(module, "PretrainedConfig"):
        module = _transformers_weights.build(module, class_name.decode())
    return _modules.assign(module, tensors, strict)

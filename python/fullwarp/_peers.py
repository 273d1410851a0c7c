"""PyTorch's attention back ends, as the command measures them."""

import re
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from fullwarp import _core, _torch_tools
from fullwarp._workload import Workload

_BACKENDS = {
    "torch-math": SDPBackend.MATH,
    "torch-flash": SDPBackend.FLASH_ATTENTION,
    "torch-efficient": SDPBackend.EFFICIENT_ATTENTION,
    "torch-cudnn": SDPBackend.CUDNN_ATTENTION,
}
#: Holds the `sdpa_kernel` of the back end whose turn it is.
_SELECTION = ExitStack()
_REFUSAL = re.compile(r"No (available kernel|viable backend|execution plans)|not support", re.IGNORECASE)
#: What PyTorch says of the back ends that we switched off, and the headings around it.
_NOT_A_REASON = re.compile(r"runtime disabled|not used because")
#: 128 MiB of fp32, which fits where all the scores do not.
_SCORES_IN_SLICE = 1 << 25


@dataclass(frozen=True)
class Problem:
    query: Tensor
    key: Tensor
    value: Tensor
    causal: str
    scale: float

    def diagonal(self) -> int:
        """Query i sees keys up to i plus this."""
        queries, keys = self.query.shape[2], self.key.shape[2]
        return {"none": keys, "top-left": 0, "bottom-right": keys - queries}[self.causal]

    def call(self) -> Callable[[], Tensor]:
        """The cheapest way to ask PyTorch for it: a flag where one says the same as the mask."""
        queries, keys = self.query.shape[2], self.key.shape[2]
        mask: dict[str, Any] = {}
        if self.diagonal() == 0:
            mask = {"is_causal": True}
        elif self.diagonal() < keys - 1:
            mask = {"attn_mask": causal_lower_right(queries, keys)}
        grouped = self.query.shape[1] != self.key.shape[1]
        tensors = (self.query, self.key, self.value)
        return partial(scaled_dot_product_attention, *tensors, scale=self.scale, enable_gqa=grouped, **mask)


class TorchBackend:
    """The other side of `PythonBackend` in bindings/sweep_worker.cpp."""

    def __init__(self, name: str, reference: "TorchBackend | None") -> None:
        self.name = name
        self.reference = reference

    @staticmethod
    def problem(query: Any, key: Any, value: Any, causal: str, scale: float, stream: int) -> Problem:
        q, k, v = (torch.from_dlpack(array) for array in (query, key, value))
        if q.is_cuda:
            # Not on loading: it makes a context, which must wait until the survey's probes have ended.
            torch.cuda.set_device(q.device)
            torch.cuda.set_stream(torch.cuda.ExternalStream(stream, q.device))
        return Problem(q, k, v, causal, scale)

    @staticmethod
    def release() -> None:
        torch.cuda.empty_cache()

    def select(self) -> None:
        """Once a turn: `sdpa_kernel` around each call would be charged to PyTorch's call time."""
        _SELECTION.close()
        _SELECTION.enter_context(sdpa_kernel(_BACKENDS[self.name]))

    def extra_peak_bytes(self, problem: Problem) -> int:
        # The first call also makes workspaces that stay for good.
        self.output(problem)
        if problem.query.is_cuda:
            return _torch_tools.cuda_peak_bytes(problem.call(), str(problem.query.device))
        return _torch_tools.cpu_peak_bytes(problem.call())

    def workload(self, problem: Problem) -> Workload:
        self.output(problem)
        call = problem.call()
        return Workload(call, _torch_tools.capturer(call) if problem.query.is_cuda else None, self.select)

    def output(self, problem: Problem) -> Any:
        self.select()
        if self.name == "torch-math" and not problem.query.is_cuda:
            _require_room_for_scores(problem)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                return torch.utils.dlpack.to_dlpack(problem.call()())
            except RuntimeError as error:
                if not _REFUSAL.search(str(error)):
                    raise
                raise NotImplementedError(self._refusal(problem, error, caught)) from error

    def exact_output(self, problem: Problem) -> Any:
        self.select()
        query = problem.query
        out = torch.empty(query.shape, dtype=torch.float32, device=query.device)
        group = query.shape[1] // problem.key.shape[1]
        keys = torch.arange(problem.key.shape[2], device=query.device)
        last_keys = torch.arange(query.shape[2], device=query.device) + problem.diagonal()
        step = max(1, _SCORES_IN_SLICE // len(keys))
        for batch in range(query.shape[0]):
            for head in range(query.shape[1]):
                key, value = (tensor[batch, head // group].float() for tensor in (problem.key, problem.value))
                for first in range(0, query.shape[2], step):
                    rows = slice(first, first + step)
                    out[batch, head, rows] = scaled_dot_product_attention(
                        query[batch, head, rows].float(),
                        key,
                        value,
                        keys <= last_keys[rows, None],
                        scale=problem.scale,
                    )
        return torch.utils.dlpack.to_dlpack(out)

    def _refusal(self, problem: Problem, error: RuntimeError, caught: list[warnings.WarningMessage]) -> str:
        if not problem.query.is_cuda and self.name in ("torch-efficient", "torch-cudnn"):
            return "PyTorch has this back end only for GPUs"
        said = (str(warning.message).split(" (Triggered internally")[0] for warning in caught)
        reasons = dict.fromkeys(text for text in said if not _NOT_A_REASON.search(text))
        return "PyTorch refuses: " + (" ".join(reasons) or str(error))


def _require_room_for_scores(problem: Problem) -> None:
    """Linux would grant the memory, and then kill the process."""
    batch, heads, queries, _ = problem.query.shape
    # Nine bytes a score: itself, its weight, and a flag. Five more, for one head only, are the masks.
    _core.require_host_memory((9 * batch * heads + 5) * queries * problem.key.shape[2])


def load(device: str, threads: int) -> tuple[str, list[Any]]:
    if device != "cpu" and not torch.cuda.is_available():
        raise NotImplementedError(
            f"PyTorch {torch.__version__} sees no GPU. Install one that does, or pass --device cpu"
        )
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    math = TorchBackend("torch-math", reference=None)
    fused = [TorchBackend(name, reference=math) for name in _BACKENDS if name != math.name]
    return str(torch.__version__), [math, *fused]

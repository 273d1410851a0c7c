"""What the peers of the `attention` command share: the problem, and how each pass is run and counted."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fullwarp import _torch_tools
from fullwarp._workload import Call, Workload


@dataclass(frozen=True)
class Problem:
    """The tensors are B,H,N,D. With `out_gradient`, the pass to measure is the backward one."""

    query: Tensor
    key: Tensor
    value: Tensor
    causal: str
    scale: float
    window: tuple[int | None, int | None]
    softcap: float
    #: Of the packed sequences.
    longest: int
    out_gradient: Tensor | None = None
    sinks: Tensor | None = None
    #: Of a packed batch.
    offsets: Tensor | None = None
    #: Of a padded batch's keys, and of its queries if there are as many.
    lengths: Tensor | None = None

    @property
    def queries(self) -> int:
        return self.query.shape[2]

    @property
    def keys(self) -> int:
        return self.key.shape[2]

    @property
    def has_window(self) -> bool:
        return self.window != (None, None)

    def diagonal(self) -> int:
        """Without a window, query i sees keys up to i plus this."""
        return {"none": self.keys, "top-left": 0, "bottom-right": self.keys - self.queries}[self.causal]

    def is_causal_at_the_end(self) -> bool:
        """FlashAttention's `causal`. It aligns every mask by each sequence's last query and last key."""
        if self.queries != self.keys and self.causal == "top-left":
            raise NotImplementedError("it aligns a causal mask only bottom-right")
        return self.causal != "none"

    def window_or_minus_one(self) -> tuple[int, int]:
        left, right = self.window
        return -1 if left is None else left, -1 if right is None else right

    def tokens_first(self) -> list[Tensor]:
        """Views of q, k and v as B,N,H,D; without B if they are packed."""
        views = [tensor.transpose(1, 2) for tensor in (self.query, self.key, self.value)]
        # The gradient of `squeeze` is a view. That of an index would be a copy, inside the timed pass.
        return views if self.offsets is None else [view.squeeze(0) for view in views]

    def heads_first(self, out: Tensor) -> Tensor:
        """Undoes `tokens_first`."""
        return (out if self.offsets is None else out.unsqueeze(0)).transpose(1, 2)


class Peer(ABC):
    """The other side of `PythonBackend` in bindings/sweep_worker.cpp."""

    def __init__(self, name: str, reference: "Peer | None" = None) -> None:
        self.name = name
        #: What a plain case is checked against. None is our own `math`.
        self.reference = reference
        self.kernel: str | None = None

    @abstractmethod
    def forward(self, problem: Problem) -> Callable[[], Tensor]:
        """The library's own call, and no more. Raises NotImplementedError for a feature that it lacks."""

    @abstractmethod
    def refusal(self, problem: Problem, error: Exception, said: list[str]) -> str | None:
        """Why the library refuses the problem, if that is what `error` means. `said` is its warnings."""

    def heads_first(self, problem: Problem, out: Tensor) -> Tensor:
        """The result of `forward` as B,H,N,D."""
        return problem.heads_first(out)

    def select(self) -> None:  # noqa: B027
        """Runs, untimed, at the start of each turn."""

    @staticmethod
    def problem(arrays: dict[str, Any], stream: int, **settings: Any) -> Problem:
        settings |= {name: torch.from_dlpack(array) for name, array in arrays.items() if array is not None}
        problem = Problem(**settings)
        if problem.query.is_cuda:
            # Not on loading: it makes a context, which must wait until the survey's probes have ended.
            torch.cuda.set_device(problem.query.device)
            torch.cuda.set_stream(torch.cuda.ExternalStream(stream, problem.query.device))
        return problem

    @staticmethod
    def release() -> None:
        torch.cuda.empty_cache()

    def extra_peak_bytes(self, problem: Problem) -> int:
        call, _ = self._call_once(problem)
        if problem.query.is_cuda:
            return _torch_tools.cuda_peak_bytes(call, str(problem.query.device))
        return _torch_tools.cpu_peak_bytes(call)

    def workload(self, problem: Problem) -> Workload:
        call, _ = self._call_once(problem)
        return Workload(call, _torch_tools.capturer(call) if problem.query.is_cuda else None, self.select)

    def results(self, problem: Problem) -> list[Any]:
        _, given = self._call_once(problem)
        if isinstance(given, Tensor):
            tensors = [self.heads_first(problem, given)]
        else:
            tensors = [*given[:3], *(sinks.reshape(1, -1, 1, 1) for sinks in given[3:])]
        return [torch.utils.dlpack.to_dlpack(tensor) for tensor in tensors]

    def _call_once(self, problem: Problem) -> tuple[Call, Tensor | Sequence[Tensor]]:
        """The pass, and what its first call gave. That call compiles kernels and makes lasting workspaces."""
        self.select()
        if problem.out_gradient is not None:
            trained = {name: getattr(problem, name) for name in ("query", "key", "value", "sinks")}
            leaves = {name: t.detach().requires_grad_() for name, t in trained.items() if t is not None}
            problem = replace(problem, **leaves)
        with torch.set_grad_enabled(problem.out_gradient is not None):
            call: Callable[[], Tensor | Sequence[Tensor]]
            call = forward = self.forward(problem)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                try:
                    if problem.out_gradient is not None:
                        out = self.heads_first(problem, forward())
                        call = _backward_call(out, list(leaves.values()), problem.out_gradient)
                    return call, call()
                except Exception as error:
                    reason = self.refusal(problem, error, [str(warning.message) for warning in caught])
                    if reason is None:
                        raise
                    raise NotImplementedError(reason) from error


def _backward_call(out: Tensor, leaves: list[Tensor], gradient: Tensor) -> Callable[[], Sequence[Tensor]]:
    """Autograd queues it on the forward pass's stream, which is the one that is timed and captured."""
    # In any layout but that of its own output, a library may copy the gradient in each call.
    if gradient.stride() != out.stride():
        gradient = torch.empty_like(out).copy_(gradient)
    return partial(torch.autograd.grad, out, leaves, gradient, retain_graph=True)

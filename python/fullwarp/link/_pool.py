import asyncio
import weakref
from collections.abc import Callable, Generator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from fullwarp import _core
from fullwarp.link._arguments import Shape, Size, device_of, dtype_name, shape_of, size_of, stream_handle


class Allocation(Future[_core.Tensor]):
    """A future that can also be awaited. Cancelling it, or the task that awaits it, gives up its turn."""

    def __await__(self) -> Generator[Any, None, _core.Tensor]:
        return asyncio.wrap_future(self).__await__()

    def _complete(self, tensor: _core.Tensor | None, raise_error: Callable[[], None] | None) -> None:
        # If it has just been cancelled, dropping the tensor gives the memory back.
        with suppress(InvalidStateError):
            if tensor is not None:
                self.set_result(tensor)
            elif raise_error is not None:
                try:
                    raise_error()
                except Exception as error:
                    self.set_exception(error.with_traceback(None))


class Pool:
    """Allocates in constant time, in stream order, from any thread. Memory goes back with its last view."""

    def __init__(
        self, size: Size = 0, *, max_size: Size | None = None, device: Any = "cpu", pinned: bool = False
    ) -> None:
        """`size` is backed at once. With `max_size`, the pool grows on demand up to that."""
        self.device, self._gpu = device_of(device)
        self._pool = _core.Pool(self.device, size_of(size), size_of(max_size or 0), pinned)
        # Its thread must not call into an interpreter that is shutting down.
        self._close = weakref.finalize(self, self._pool.close)

    def empty(self, shape: Shape, dtype: Any = "float32", *, stream: Any = None) -> _core.Tensor:
        """Raises `MemoryError` if there is no room."""
        return self._pool.empty(shape_of(shape), dtype_name(dtype), stream_handle(stream, self._gpu))

    def allocate(self, size: Size, *, stream: Any = None) -> _core.Tensor:
        """So many bytes, as a uint8 tensor."""
        return self.empty(size_of(size), "uint8", stream=stream)

    def allocate_async(
        self,
        size: Size,
        callback: Callable[[Allocation], object] | None = None,
        *,
        stream: Any = None,
        timeout: float | None = None,
    ) -> Allocation:
        """Waits its turn for room. `callback` gets the finished future, perhaps on the pool's own thread."""
        allocation = Allocation()
        if callback is not None:
            allocation.add_done_callback(callback)  # type: ignore[arg-type]
        request = self._pool.allocate_async(
            size_of(size), allocation._complete, stream_handle(stream, self._gpu), timeout
        )
        allocation.add_done_callback(lambda _: request.cancel())
        return allocation

    def statistics(self) -> _core.PoolStatistics:
        return self._pool.statistics()

    def trim(self) -> int:
        """Gives the free memory at the pool's end back to the system, and says how many bytes."""
        return self._pool.trim()

    def as_torch_pool(self) -> Any:
        """A `torch.cuda.MemPool` that takes its segments from this pool, for `torch.cuda.use_mem_pool`."""
        import torch

        if self._gpu is None:
            raise ValueError("PyTorch's MemPool needs a pool on a GPU")
        allocator = torch._C._cuda_customAllocator(*self._pool.torch_functions())
        with torch.cuda.device(self._gpu):
            torch_pool: Any = torch.cuda.MemPool(allocator)
        torch_pool._fullwarp_sources = self, allocator
        return torch_pool

    def close(self) -> None:
        """Requests that wait get `Cancelled`. Tensors stay valid."""
        self._close()

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

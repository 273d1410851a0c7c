"""Weights, batches and tensors between processes, through shared memory. See docs/link.md."""

from fullwarp._core import Cancelled, FrameError, Message, PeerLost, Tensor
from fullwarp.link._channel import Publisher, Reader
from fullwarp.link._loader import SharedLoader
from fullwarp.link._pool import Allocation, Pool
from fullwarp.link._weights import SharedWeights, attach, share
from fullwarp.link._wire import (
    Batcher,
    Frame,
    deserialize,
    frame_size,
    pack,
    serialize,
    unbatch,
    unpack,
    write_frame,
)

__all__ = [
    "Allocation",
    "Batcher",
    "Cancelled",
    "Frame",
    "FrameError",
    "Message",
    "PeerLost",
    "Pool",
    "Publisher",
    "Reader",
    "SharedLoader",
    "SharedWeights",
    "Tensor",
    "attach",
    "deserialize",
    "frame_size",
    "pack",
    "serialize",
    "share",
    "unbatch",
    "unpack",
    "write_frame",
]

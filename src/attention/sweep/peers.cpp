#include "attention/sweep/peers.hpp"

namespace fullwarp::attn {

Peers load_peers(Device /*device*/, int /*threads*/) {
  throw Unsupported("PyTorch's back ends are not available");
}

}  // namespace fullwarp::attn

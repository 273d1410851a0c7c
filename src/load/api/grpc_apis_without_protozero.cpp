#include "fullwarp/core/error.hpp"
#include "load/api/tensor_api.hpp"

namespace fullwarp::load {
namespace {

constexpr const char* kNoProtozero =
    "this fullwarp was built without protozero, so it cannot write gRPC requests. Use the server's REST port";

}  // namespace

std::unique_ptr<TensorApi> make_tfserving_grpc(ModelName /*model*/) { throw Unsupported(kNoProtozero); }
std::unique_ptr<TensorApi> make_kserve_grpc(ModelName /*model*/) { throw Unsupported(kNoProtozero); }

}  // namespace fullwarp::load

#include "tensor/dtype.hpp"

#include <array>

#include "base/names.hpp"

namespace fullwarp {
namespace {

constexpr auto kNames = std::to_array<Named<DType>>({{"fp16", DType::fp16},
                                                     {"float16", DType::fp16},
                                                     {"f16", DType::fp16},
                                                     {"half", DType::fp16},
                                                     {"bf16", DType::bf16},
                                                     {"bfloat16", DType::bf16},
                                                     {"fp32", DType::fp32},
                                                     {"float32", DType::fp32},
                                                     {"f32", DType::fp32},
                                                     {"float", DType::fp32}});

}  // namespace

std::string name_of(DType dtype) { return name_in(kNames, dtype); }
DType parse_dtype(std::string_view text) { return value_in(kNames, "dtype", text); }

}  // namespace fullwarp

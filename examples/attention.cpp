// One query against a cache of four keys, on the CPU. On a GPU, only the pointers, the device, the dtype
// and `options.stream` differ.
#include <array>
#include <fullwarp/attention/attention.hpp>
#include <iostream>

int main() {
  using fullwarp::DType;
  const auto cpu = fullwarp::Device::cpu();
  const std::array<float, 1> query{0};
  const std::array<float, 4> keys{1, 1, 1, 1};
  const std::array<float, 4> values{1, 2, 3, 4};
  std::array<float, 1> out{};

  try {
    // Shapes are batch, heads, length, head size.
    fullwarp::attention(
        {query.data(), DType::fp32, cpu, {1, 1, 1, 1}}, {keys.data(), DType::fp32, cpu, {1, 1, 4, 1}},
        {values.data(), DType::fp32, cpu, {1, 1, 4, 1}}, {out.data(), DType::fp32, cpu, {1, 1, 1, 1}},
        {.causal = fullwarp::Causal::bottom_right});
  } catch (const fullwarp::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
  std::cout << out[0] << '\n';
}

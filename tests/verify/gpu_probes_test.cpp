#include "verify/probes/gpu_probes.hpp"

#include "base/run_records.hpp"
#include "support/expect.hpp"
#include "support/gpu.hpp"
#include "verify/checks/checks.hpp"
#include "verify/probes/buffer.hpp"
#include "verify/results/records.hpp"

// With one GPU, the code for a pair runs from that GPU to itself.
namespace fullwarp::verify {
namespace {

int last_gpu() { return static_cast<int>(gpu::inventory().devices.size()) - 1; }

TEST(GpuProbes, APeerCopyArrivesWhole) {
  FULLWARP_NEEDS_GPU();
  for (const bool staged : {false, true}) {
    const records::Probe probe = probe_peer_copy(0, last_gpu(), staged);
    EXPECT_EQ(probe.data_ok, true);
    EXPECT_GT(probe.value, 0);
  }
}

TEST(GpuProbes, APeerCopyThatFlipsOneByteFailsWithItsOffset) {
  FULLWARP_NEEDS_GPU();
  constexpr std::size_t kOffset = 100'000'003;
  const auto flipping = [](void* to, const void* from, std::size_t bytes, Stream stream) {
    std::uint8_t byte = 0;
    read_back(&byte, static_cast<const char*>(from) + kOffset, 1);
    gpu::copy_async(to, from, bytes, stream);
    gpu::fill_async(static_cast<char*>(to) + kOffset, byte ^ 0x10U, 1, stream);
  };
  records::Probe probe = probe_peer_copy(0, last_gpu(), false, flipping);
  probe.name = records::Probe::kPeerBandwidth;
  probe.devices = {"cuda:0", "cuda:1"};
  const records::Finding finding = check_probes({.probes = {probe}}, Rules::load()).at(0);
  EXPECT_EQ(finding.status, "fail");
  EXPECT_EQ(finding.message,
            "Wrong data, cuda:0 to cuda:1: 1 wrong 32-bit word, first at byte offset 100000003.");
}

TEST(GpuProbes, ACopyThatDoesNothingFails) {
  FULLWARP_NEEDS_GPU();
  EXPECT_EQ(probe_peer_copy(0, last_gpu(), false, [](void*, const void*, std::size_t, Stream) {}).data_ok,
            false);
}

TEST(GpuProbes, TheHostAndTheDeviceAgreeOnPatternsAndDamage) {
  FULLWARP_NEEDS_GPU();
  const PatternBuffer card = PatternBuffer::on_gpu(0, kMiB);
  const PatternBuffer host = PatternBuffer::on_host(kMiB, false);
  card.fill({.seed = 7});
  const std::uint64_t checksum = card.checksum();
  gpu::fill_async(static_cast<char*>(card.data()) + 4096, 0xab, 4096, nullptr);
  read_back(host.data(), card.data(), kMiB);
  EXPECT_NE(card.checksum(), checksum);
  for (const PatternBuffer* buffer : {&card, &host}) {
    EXPECT_EQ(buffer->check({.seed = 7}).first_byte, 4096U);
    EXPECT_EQ(buffer->check({.seed = 7}).words, 1024U);
  }
}

TEST(GpuProbes, AnAllReduceSumsRightly) {
  FULLWARP_NEEDS_GPU();
  const std::vector<int> devices = last_gpu() == 0 ? std::vector{0} : std::vector{0, 1};
  try {
    const records::Probe probe = probe_all_reduce(devices);
    EXPECT_EQ(probe.data_ok, true);
    EXPECT_EQ(probe.transport.has_value(), devices.size() == 2);
  } catch (const Unsupported& error) {
    GTEST_SKIP() << error.what();
  }
}

}  // namespace
}  // namespace fullwarp::verify

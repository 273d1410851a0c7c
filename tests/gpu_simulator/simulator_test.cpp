// Small kernels with one fault each, which the simulator must expose, beside the same kernels without it.
#include <cstring>

#include "gpu_simulator/global_memory.hpp"
#include "gpu_simulator/kernel.hpp"
#include "support/expect.hpp"

namespace fullwarp::simulator {
namespace {

using ::testing::AllOf;

/// A kernel gets `%data`, 64 words of global memory that start as 0, 1, 2..., and 4 KiB of shared memory at
/// `%tile`, followed by an mbarrier `bar`. `%first` is true in thread 0, and `%early` in block 0.
class Simulator : public ::testing::Test {
 protected:
  using Data = std::array<std::uint32_t, 64>;

  static Data run(const std::string& body, Launch launch = {}) {
    const std::string ptx = R"(.entry test(.param .u64 data) {
      .reg .b64 %data, %rd<4>; .reg .b32 %tile, %r<16>; .reg .pred %first, %early, %p<2>;
      .shared .align 1024 .b8 tile[4096]; .shared .align 8 .b64 bar;
      ld.param.u64 %data, [data]; mov.u32 %tile, tile; setp.eq.u32 %first, %tid.x, 0; setp.eq.u32 %early, %ctaid.x, 0;
      )" + body + "}";
    Data data{};
    for (std::uint32_t i = 0; i < data.size(); ++i) data[i] = i;
    const std::shared_ptr<std::byte> memory(global_memory().allocate(sizeof data),
                                            [](std::byte* start) { global_memory().free(start); });
    const void* const address = std::memcpy(memory.get(), data.data(), sizeof data);
    const void* const argument = static_cast<const void*>(&address);
    launch.arguments = &argument;
    run_kernel(parse_kernel(ptx, "test"), launch);
    std::memcpy(data.data(), address, sizeof data);
    return data;
  }

  static std::string fault_of(const std::string& body, const Launch& launch = {}) {
    return message_of<Fault>([&] { run(body, launch); });
  }

  /// With `safeguard` between the two parts, word 0 must always end as `right`. Without it, it must not.
  static void expect_needed(const std::string& before, const std::string& safeguard, const std::string& after,
                            std::uint32_t right, Launch launch = {}) {
    const std::string whole = before + safeguard + after;
    int wrong = 0;
    for (launch.seed = 0; launch.seed < 40; ++launch.seed) {
      EXPECT_EQ(run(whole, launch)[0], right) << "with seed " << launch.seed;
      wrong += run(before + after, launch)[0] == right ? 0 : 1;
    }
    EXPECT_GT(wrong, 0);
  }
};

const std::string kStartBulkLoad = R"(
    mbarrier.init.shared.b64 [bar], 1; mbarrier.arrive.expect_tx.shared.b64 _, [bar], 16;
    cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%tile], [%data+16], 16, [bar];)";
const std::string kAwaitMbarrier =
    "{ again: mbarrier.try_wait.parity.shared.b64 %p0, [bar], 0; @!%p0 bra again; }";
const std::string kStartBulkStore = R"(
    st.shared.u32 [%tile], 7; fence.proxy.async;
    cp.async.bulk.global.shared::cta.bulk_group [%data+16], [%tile], 16; cp.async.bulk.commit_group;)";

TEST_F(Simulator, AnUnknownInstructionOrModifierIsNamed) {
  EXPECT_THAT(fault_of("sad.u32 %r0, 1, 2, 3;"),
              AllOf(HasSubstr("unknown instruction"), HasSubstr("sad.u32")));
  EXPECT_THAT(fault_of("add.cc.u32 %r0, 1, 2;"), HasSubstr("unknown modifier .cc at PTX line 5"));
}

TEST_F(Simulator, InstructionsGiveTheValuesThatTheIsaDefines) {
  const std::vector<std::pair<std::string, std::uint32_t>> cases{
      {"div.s32 %r0, -7, 2;", -3},
      {"rem.s32 %r0, -7, 2;", -1},
      {"mul.hi.s32 %r0, -2, 3;", -1},
      {"mul.hi.s64 %rd0, -2, 3; mov.b64 {_, %r0}, %rd0;", -1},
      {"mad.wide.u32 %rd0, -1, 2, 2; mov.b64 {_, %r0}, %rd0;", 2},
      {"shr.s32 %r0, -8, 40;", -1},
      {"shf.l.wrap.b32 %r0, 0x80000000, 1, 33;", 3},
      {"min.u32 %r0, -1, 5;", 5},
      {"clz.b32 %r0, 0x100;", 23},
      {"bfind.s32 %r0, -9;", 3},
      {"bfe.s32 %r0, 0x1a0, 4, 4;", -6},
      {"bfi.b32 %r0, 5, 0xfff, 4, 4;", 0xf5f},
      {"prmt.b32 %r0, 0x83221100, 0x77665544, 0xb471;", 0xff447711},
      {"fma.rn.sat.f32 %r0, 0f40000000, 0f40000000, 0f00000000;", 0x3f800000},
      {"add.rm.f32 %r0, 0f3F800000, 0fB0000000;", 0x3f7fffff},
      {"cvt.rni.s32.f32 %r0, 0fC0200000;", -2},
      {"cvt.rzi.s32.f32 %r0, 0f7F800000;", 0x7fffffff},
      {"redux.sync.add.u32 %r0, %laneid, -1;", 496},
      {"setp.gt.u32 %p0, %laneid, 27; vote.sync.ballot.b32 %r0, %p0, -1;", 0xf0000000},
      {"shfl.sync.down.b32 %r0, %laneid, 3, 31, -1;", 3},
      {"st.shared.u32 [%tile], 0; atom.shared.add.u32 %r1, [%tile], 2; ld.shared.u32 %r0, [%tile];", 64},
      {"cvta.shared.u64 %rd0, tile; st.u16 [%rd0], 0x80ff; ld.shared.s8 %r0, [%tile+1];", -128},
      {"setp.eq.u32 %p0, %laneid, 9; { .reg .pred %p0; mov.pred %p0, 0; } bar.red.popc.u32 %r0, 0, %p0;", 1},
      // Row 1 of the stored matrix starts with element 1 of rows 0 and 1, which lanes 0 and 4 hold.
      {R"(mad.lo.u32 %r1, %laneid, 16, %tile; mad.lo.u32 %r2, %laneid, 0x10000, 0x10000;
          stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%r1], {%r2}; ld.shared.u32 %r0, [%tile+16];)",
       0x50001},
  };
  for (const auto& [code, value] : cases)
    EXPECT_EQ(run(code + "@%first st.global.u32 [%data], %r0;")[0], value) << code;
}

TEST_F(Simulator, AnAccessOutsideMemoryNamesItsBlockWarpAndLine) {
  const std::string past_the_end = R"(setp.eq.u32 %p0, %tid.x, 40; @%early ret;
                                      @%p0 st.global.u32 [%data+256], 1;)";
  EXPECT_THAT(fault_of(past_the_end, {.blocks = 2, .threads = 64}),
              AllOf(HasSubstr("offset 256 in one of 256 bytes"), HasSubstr("block 1, warp 1, PTX line 6")));
  EXPECT_THAT(fault_of("ld.shared.u32 %r0, [bar+8];"), HasSubstr("outside the block's memory"));
  EXPECT_THAT(fault_of("cp.async.bulk.global.shared::cta.bulk_group [%data+16], [%tile], 256;"),
              HasSubstr("outside every allocation"));
}

TEST_F(Simulator, AMisalignedAccessIsAFault) {
  EXPECT_THAT(fault_of("ld.global.v2.u32 {%r0, %r1}, [%data+4];"), HasSubstr("not aligned to 8 bytes"));
  EXPECT_THAT(fault_of("cp.async.bulk.global.shared::cta.bulk_group [%data], [%tile+8], 16;"),
              HasSubstr("not aligned to 16 bytes"));
}

TEST_F(Simulator, FreshSharedMemoryIsNan) {
  EXPECT_EQ(run("ld.shared.u32 %r0, [%tile]; st.global.u32 [%data], %r0;")[0], 0xffffffff);
}

TEST_F(Simulator, AWaitThatNothingEndsIsADeadlock) {
  EXPECT_THAT(fault_of("mbarrier.init.shared.b64 [bar], 1;" + kAwaitMbarrier),
              AllOf(HasSubstr("deadlock"), HasSubstr("block 0, warp 0, last waited for the mbarrier")));
  EXPECT_THAT(fault_of("bar.sync 3, 64;"), AllOf(HasSubstr("deadlock"), HasSubstr("barrier 0x3")));
}

TEST_F(Simulator, EachPhaseOfAnMbarrierNeedsAWait) {
  const std::string arrive = "mbarrier.arrive.shared.b64 _, [bar];";
  const std::string first_phase = "mbarrier.init.shared.b64 [bar], 1;" + arrive;
  EXPECT_EQ(run(first_phase + kAwaitMbarrier + arrive, {.threads = 1})[1], 1);
  EXPECT_THAT(fault_of(first_phase + arrive, {.threads = 1}), HasSubstr("before any wait"));
}

TEST_F(Simulator, ABlockCanWaitForALaterOneOnlyIfBothAreResident) {
  const std::string body = R"(@!%early st.release.gpu.global.u32 [%data], 9;
      again: ld.acquire.gpu.global.u32 %r0, [%data]; setp.ne.u32 %p0, %r0, 9; @%p0 bra again;)";
  EXPECT_EQ(run(body, {.blocks = 2, .resident_blocks = 2})[0], 9);
  EXPECT_THAT(fault_of(body, {.blocks = 2, .resident_blocks = 1}), HasSubstr("deadlock"));
}

TEST_F(Simulator, AMissingBarrierBetweenWarpsShows) {
  expect_needed("setp.eq.u32 %p0, %tid.x, 32; @%p0 st.shared.u32 [%tile], 7;", "bar.sync 0;",
                "ld.shared.u32 %r0, [%tile]; @%first st.global.u32 [%data], %r0;", 7, {.threads = 64});
}

TEST_F(Simulator, AMissingWaitForALoadShows) {
  const std::string use = "ld.shared.u32 %r0, [%tile]; st.global.u32 [%data], %r0;";
  expect_needed("cp.async.cg.shared.global [%tile], [%data+16], 16;", "cp.async.wait_all;", use, 4,
                {.threads = 1});
  expect_needed(kStartBulkLoad, kAwaitMbarrier, use + kAwaitMbarrier, 4, {.threads = 1});
}

TEST_F(Simulator, ABulkStoresSourceIsFreeOnlyAfterAWait) {
  expect_needed(kStartBulkStore, "cp.async.bulk.wait_group.read 0;",
                R"(st.shared.u32 [%tile], 8; fence.proxy.async; cp.async.bulk.wait_group 0;
                   ld.global.u32 %r0, [%data+16]; st.global.u32 [%data], %r0;)",
                7, {.threads = 1});
  EXPECT_THAT(fault_of(kStartBulkStore, {.threads = 1}), HasSubstr("ends without waiting"));
}

TEST_F(Simulator, WaitingForABulkStoresReadDoesNotCoverItsWrite) {
  expect_needed(kStartBulkStore + "cp.async.bulk.wait_group.read 0;", "cp.async.bulk.wait_group 0;",
                "ld.global.u32 %r0, [%data+16]; st.global.u32 [%data], %r0;", 7, {.threads = 1});
}

TEST_F(Simulator, AMissingWaitForAProductShows) {
  // Both operands are all ones in fp16, and every row and column is the same 128 bytes.
  const std::string product = R"(
      shl.b32 %r4, %laneid, 2; add.u32 %r4, %r4, %tile; st.shared.u32 [%r4], 0x3c003c00; fence.proxy.async; bar.sync 0;
      shr.u32 %r4, %tile, 4; cvt.u64.u32 %rd0, %r4; mov.b32 %r0, 0; wgmma.fence.sync.aligned;
      wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0, %r1, %r2, %r3}, %rd0, %rd0, 0, 1, 1, 0, 0;
      wgmma.commit_group.sync.aligned; bar.sync 0;)";
  expect_needed(product, "wgmma.wait_group.sync.aligned 0;",
                "cvt.rzi.u32.f32 %r4, %r0; @%first st.global.u32 [%data], %r4;", 16, {.threads = 128});
}

TEST_F(Simulator, AWarpgroupWaitsForItsProductsAtOneInstruction) {
  const std::string two_waits =
      "@%p0 bra other; wgmma.wait_group.sync.aligned 0; ret; other: wgmma.wait_group.sync.aligned 0;";
  EXPECT_EQ(run("setp.lt.u32 %p0, %tid.x, 128;" + two_waits, {.threads = 256})[1], 1);
  EXPECT_THAT(fault_of("setp.lt.u32 %p0, %tid.x, 32;" + two_waits, {.threads = 128}),
              HasSubstr("at different instructions"));
}

TEST_F(Simulator, AStoreThatABulkCopyReadsNeedsAProxyFence) {
  EXPECT_THAT(
      fault_of(R"(st.shared.u32 [%tile], 7; cp.async.bulk.global.shared::cta.bulk_group [%data], [%tile], 16;
                          cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;)",
               {.threads = 1}),
      HasSubstr("at PTX line 5, and ran no fence.proxy.async"));
}

}  // namespace
}  // namespace fullwarp::simulator

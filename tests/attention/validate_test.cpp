#include "attention/validate.hpp"

#include <array>
#include <cmath>

#include "attention/dispatch.hpp"
#include "support/expect.hpp"

namespace fullwarp::attn {
namespace {

/// A valid call, for a test to spoil in one way. Nothing reads its memory.
struct Call {
  alignas(16) std::array<char, 128> memory{};
  ConstTensorView q, k, v;
  TensorView out;
  AttentionOptions options;

  explicit Call(Device device = Device::cpu(), std::int64_t dim = 64, DType dtype = DType::fp16)
      : q(memory.data(), dtype, device, {2, 8, 5, dim}),
        k(&memory[32], dtype, device, {2, 4, 7, dim}),
        v(&memory[64], dtype, device, {2, 4, 7, dim}),
        out(&memory[96], dtype, device, {2, 8, 5, dim}) {}

  [[nodiscard]] Problem problem() const { return make_problem(q, k, v, out, options); }
};

template <class Spoil>
std::string complaint(Spoil spoil) {
  Call call;
  spoil(call);
  return message_of([&] { return call.problem(); });
}

template <class Spoil>
std::string flash_complaint(Call&& call, Spoil spoil) {
  spoil(call);
  return message_of<Unsupported>([&] { check_flash_takes(call.problem()); });
}

TEST(Validate, EachWrongArgumentIsNamed) {
  EXPECT_THAT(complaint([](Call& c) { c.k.shape[1] = c.v.shape[1] = 3; }),
              HasSubstr("3 key/value heads do not divide the 8"));
  EXPECT_THAT(complaint([](Call& c) { c.k.shape[1] = c.v.shape[1] = 0; }), HasSubstr("do not divide"));
  EXPECT_THAT(complaint([](Call& c) { c.q.shape = {8, 5, 64}; }), HasSubstr("q has the shape [8, 5, 64]"));
  EXPECT_THAT(complaint([](Call& c) { c.v.shape[2] = 6; }), HasSubstr("must match"));
  EXPECT_THAT(complaint([](Call& c) { c.q.shape[0] = 3; }), HasSubstr("batch of 3"));
  EXPECT_THAT(complaint([](Call& c) { c.q.shape[3] = 32; }), HasSubstr("head size of 32"));
  EXPECT_THAT(complaint([](Call& c) { c.q.shape[2] = -1; }), HasSubstr("between 0 and"));
  EXPECT_THAT(complaint([](Call& c) { c.v.dtype = DType::bf16; }), HasSubstr("v is bf16"));
  EXPECT_THAT(complaint([](Call& c) { c.k.device = Device::cuda(1); }),
              HasSubstr("k is on cuda:1, but q is on cpu"));
  EXPECT_THAT(complaint([](Call& c) { c.k.data = nullptr; }), HasSubstr("k has no data"));
  EXPECT_THAT(complaint([](Call& c) { c.k.data = &c.memory[33]; }), HasSubstr("not aligned"));
  EXPECT_THAT(complaint([](Call& c) { c.out.shape[2] = 7; }), HasSubstr("out has the shape"));
  EXPECT_THAT(complaint([](Call& c) { c.out.strides[1] = 0; }), HasSubstr("overlap"));
  EXPECT_THAT(complaint([](Call& c) { c.out.data = c.memory.data(); }), HasSubstr("in place"));
  EXPECT_THAT(complaint([](Call& c) { c.options.scale = NAN; }), HasSubstr("scale"));
  EXPECT_THAT(complaint([](Call& c) { c.options.log_sum_exp = c.out; }), HasSubstr("log_sum_exp"));
}

TEST(Validate, ADtypeOfTheSameSizeIsNotTakenForAFloat) {
  const Call call(Device::cpu(), 64, DType::int16);
  EXPECT_THAT(message_of<Unsupported>([&] { return call.problem(); }), HasSubstr("q is int16"));
}

TEST(Validate, AnEmptyBatchNeedsNoMemoryAndNoGpu) {
  const ConstTensorView none(nullptr, DType::fp16, Device::cuda(), {0, 8, 5, 64});
  EXPECT_NO_THROW(attention(none, none, none, {nullptr, DType::fp16, Device::cuda(), {0, 8, 5, 64}}));
}

TEST(Validate, FlashRefusesWideHeadsOnEveryDevice) {
  for (const Device device : {Device::cpu(), Device::cuda()}) {
    EXPECT_THAT(flash_complaint(Call(device, 512), [](Call&) {}), HasSubstr("up to 256, not 512"));
  }
}

TEST(Validate, FlashOnAGpuRefusesLayoutsThatItWouldMisread) {
  const Device gpu = Device::cuda();
  EXPECT_THAT(flash_complaint(Call(gpu, 64, DType::fp32), [](Call&) {}), HasSubstr("not fp32"));
  EXPECT_THAT(flash_complaint(Call(gpu, 20), [](Call&) {}), HasSubstr("multiples of 8, not 20"));
  EXPECT_THAT(flash_complaint(Call(gpu), [](Call& c) { c.k.strides[3] = 2; }),
              HasSubstr("contiguous last axis"));
  EXPECT_THAT(flash_complaint(Call(gpu), [](Call& c) { c.v.data = &c.memory[66]; }), HasSubstr("16 bytes"));
  EXPECT_THAT(flash_complaint(Call(gpu), [](Call& c) { c.q.strides[2] = -64; }), HasSubstr("strides from 0"));
  EXPECT_THAT(flash_complaint(Call(gpu), [](Call& c) { c.out.strides[2] = 68; }),
              HasSubstr("multiples of 8"));
}

TEST(Validate, TheStrideOfAnAxisOfSizeOneDoesNotMatter) {
  Call call(Device::cuda());
  call.q.shape[2] = call.out.shape[2] = 1;
  call.q.strides[2] = -3;
  EXPECT_NO_THROW(check_flash_takes(call.problem()));
}

TEST(FlashFamily, OnlyHopperRunsWgmma) {
  EXPECT_EQ(flash_family(AttentionBackend::flash, {9, 0}), KernelFamily::hopper);
  EXPECT_EQ(flash_family(AttentionBackend::flash_mma, {9, 0}), KernelFamily::mma);
  EXPECT_EQ(flash_family(AttentionBackend::flash, {8, 6}), KernelFamily::mma);
  EXPECT_EQ(flash_family(AttentionBackend::flash, {12, 0}), KernelFamily::mma);
  EXPECT_THAT(message_of<Unsupported>([] { return flash_family(AttentionBackend::flash, {7, 0}); }),
              HasSubstr("this GPU is 7.0"));
}

}  // namespace
}  // namespace fullwarp::attn

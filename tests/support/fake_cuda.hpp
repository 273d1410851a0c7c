#pragma once

#include <cstdint>

enum class FakeWay : std::uint8_t { plain, configured, cooperative, cluster, graph };

extern "C" {
/// Loads the agent, as cuInit does.
void fake_init();
void fake_allocate(std::uint64_t bytes, int result);
/// Of 1024 threads a block, so that 160 blocks fill the device. It returns when the kernel would have ended.
void fake_launch(const char* name, int blocks, int microseconds, FakeWay way);
/// "MULTIPROCESSORS:LAUNCHES ..." since the last call.
void fake_print_launches();
// NOLINTNEXTLINE(readability-identifier-naming)
int cuptiSubscribe(void** subscription, void* on_call, void* user);
}

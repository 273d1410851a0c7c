#include "load/run/telemetry.hpp"

#include "base/device_name.hpp"
#include "device/gpu/visible_cards.hpp"

namespace fullwarp::load {

GpuTelemetry::GpuTelemetry() {
  const std::vector<gpu::nvml::Card> cards = gpu::nvml::list_cards().cards;
  for (const auto& [index, ordinal] : gpu::visible_cards(cards))
    cards_.emplace_back(ordinal ? name_of(Device::cuda(*ordinal)) : cards[index].uuid().value_or("GPU"),
                        cards[index]);
}

void GpuTelemetry::record(const records::Second& second, Recorder& recorder) const {
  for (const auto& [name, card] : cards_) {
    const std::optional<gpu::nvml::Memory> memory = card.memory();
    recorder.add(records::Telemetry{second.key.step, second.second, name, card.utilization_percent(),
                                    memory ? std::optional(to_mib(memory->used_bytes)) : std::nullopt,
                                    card.power_w(), card.sm_clock_mhz(), card.temperature_c(),
                                    card.throttle_reasons()});
  }
}

}  // namespace fullwarp::load

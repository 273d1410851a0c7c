#pragma once

#include <optional>
#include <string>

#include "device/gpu/nvml.hpp"
#include "device/gpu/shared_library.hpp"

// How the nvml*.cpp files call the library.
namespace fullwarp::gpu::nvml {

/// Null unless NVML has started.
[[nodiscard]] const SharedLibrary* library();

/// The library's own words for a status.
[[nodiscard]] std::string status_text(int status);

template <class... Arguments>
int call(SymbolFor<AbiTag, Arguments...> name, Arguments... arguments) {
  auto* function = library() == nullptr ? nullptr : library()->find(name);
  return function == nullptr ? kFunctionNotFound : function(arguments...);
}

/// For a function that writes its answer through its last parameter.
template <class Value, class... Selectors>
std::optional<Value> query(void* card, SymbolFor<AbiTag, void*, Selectors..., Value*> name,
                           Selectors... selectors) {
  Value value{};
  if (card == nullptr || call(name, card, selectors..., &value) != kSuccess) return std::nullopt;
  return value;
}

template <class Count>
std::optional<double> from_thousandths(std::optional<Count> value) {
  return value ? std::optional(static_cast<double>(*value) / 1000) : std::nullopt;
}

}  // namespace fullwarp::gpu::nvml

// Loads, stores, atomics and fences.
#include <algorithm>
#include <cstring>

#include "gpu_simulator/machine.hpp"

namespace fullwarp::simulator {
namespace {

/// What ld, st, atom and red have in common.
struct Access {
  Access(Statement& statement, std::size_t address_index, std::size_t values_index)
      : synchronises(!statement.take_one_of({"volatile", "relaxed", "acquire", "release"}).empty()),
        space(statement.take_space()),
        type(statement.take_type()),
        address(statement.operand(address_index)),
        values(statement.group(values_index)),
        bytes(values.size() * type.bytes()) {
    statement.ignore({"v2", "v4"});
    statement.ignore_memory_hints();
  }

  [[nodiscard]] std::uint64_t read(const std::byte* vector, std::size_t element) const {
    const auto as = [&]<class Word>(Word word) -> std::uint64_t {
      std::memcpy(&word, vector + element * sizeof word, sizeof word);
      return word;
    };
    if (type.bits == 32) return as(std::uint32_t{});
    if (type.bits == 64) return as(std::uint64_t{});
    return type.bits == 16 ? as(std::uint16_t{}) : as(std::uint8_t{});
  }

  /// Rewriting the same value is no progress: a spin lock does that.
  void write(Warp& warp, std::byte* vector, std::size_t element, std::uint64_t value) const {
    const std::uint64_t old = read(vector, element);
    std::memcpy(vector + element * type.bytes(), &value, type.bytes());
    if (!synchronises || read(vector, element) != old) warp.timeline.note_progress();
  }

  bool synchronises;
  Space space;
  Type type;
  Operand address;
  std::vector<Operand> values;
  std::size_t bytes;
};

Action load(Statement& statement) {
  return [access = Access(statement, 1, 0)](Warp& warp) {
    const int first = warp.first_lane();
    const std::uint64_t first_address = warp.value(access.address, first);
    Lanes<const std::byte*> places;
    places.fill(warp.memory(access.space, first_address, access.bytes, first));
    if (!access.address.constant || access.space == Space::local) {
      for_each_lane(warp.active, [&](int lane) {
        places[lane] = warp.memory(access.space, warp.value(access.address, lane), access.bytes, lane);
      });
    }
    for (std::size_t i = 0; i < access.values.size(); ++i) {
      Integers loaded;
      for (int lane = 0; lane < kLanes; ++lane) loaded[lane] = access.read(places[lane], i);
      warp.set(access.values[i], loaded, access.type);
    }
    if (access.synchronises) warp.wait_for("a change at address", first_address);
  };
}

Action store(Statement& statement) {
  return [access = Access(statement, 0, 1)](Warp& warp) {
    for_each_lane(warp.active, [&](int lane) {
      std::byte* const place =
          warp.memory_to_write(access.space, warp.value(access.address, lane), access.bytes, lane);
      for (std::size_t i = 0; i < access.values.size(); ++i)
        access.write(warp, place, i, warp.value(access.values[i], lane));
    });
    warp.ends_turn = access.synchronises;
  };
}

/// The new value, from the old one and the instruction's one or two.
using Update = std::function<std::uint64_t(std::uint64_t, std::uint64_t, std::uint64_t)>;

Update update_named(std::string_view name, Type type) {
  const auto as_float = [](std::uint64_t bits) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  };
  const auto rank = [=](std::uint64_t x) {
    return (x << (64 - type.bits)) ^ (type.is_signed ? 1ULL << 63 : 0);
  };
  require_form(!name.empty() && (!type.is_float || (name == "add" && type.bits == 32)));
  if (type.is_float)
    return [=](auto old, auto a, auto) { return std::bit_cast<std::uint32_t>(as_float(old) + as_float(a)); };
  if (name == "add") return [](auto old, auto a, auto) { return old + a; };
  if (name == "and") return [](auto old, auto a, auto) { return old & a; };
  if (name == "or") return [](auto old, auto a, auto) { return old | a; };
  if (name == "exch") return [](auto, auto a, auto) { return a; };
  if (name == "inc") return [=](auto old, auto a, auto) { return rank(old) >= rank(a) ? 0 : old + 1; };
  if (name == "cas") return [=](auto old, auto a, auto b) { return rank(old) == rank(a) ? b : old; };
  return [=, larger = name == "max"](auto old, auto a, auto) {
    return (rank(a) > rank(old)) == larger ? a : old;
  };
}

/// atom returns the old value, and red does not.
template <bool kReturns>
Action atomic(Statement& statement) {
  Access access(statement, kReturns ? 1 : 0, kReturns ? 2 : 1);
  access.synchronises = true;
  const Update update = update_named(
      statement.take_one_of({"add", "and", "or", "exch", "inc", "cas", "min", "max"}), access.type);
  return [=, results = statement.group(0), last = statement.groups.back()[0]](Warp& warp) {
    std::array<Integers, 4> old{};
    for_each_lane(warp.active, [&](int lane) {
      std::byte* const place =
          warp.memory_to_write(access.space, warp.value(access.address, lane), access.bytes, lane);
      for (std::size_t i = 0; i < access.values.size(); ++i) {
        old.at(i)[lane] = access.read(place, i);
        access.write(warp, place, i,
                     update(old[i][lane], warp.value(access.values[i], lane), warp.value(last, lane)));
      }
    });
    warp.ends_turn = !access.type.is_float;
    if (!kReturns) return;
    for (std::size_t i = 0; i < results.size(); ++i) warp.set(results[i], old.at(i), access.type);
  };
}

Action fence_proxy(Statement& statement) {
  const bool covers_shared = statement.take_space() != Space::global;
  return [=](Warp& warp) {
    if (covers_shared)
      for_each_lane(warp.active, [&](int lane) { warp.block.shared.fence_proxy(warp.thread(lane)); });
  };
}

Action no_effect(Statement& statement) {
  statement.ignore_memory_hints();
  statement.ignore({"gl", "mbarrier_init", "tensormap", "global"});
  return [](Warp&) {};
}

}  // namespace

InstructionSet memory_instructions() {
  return {{"ld", load},
          {"st", store},
          {"atom", atomic<true>},
          {"red", atomic<false>},
          {"fence", no_effect},
          {"membar", no_effect},
          {"prefetch", no_effect},
          {"fence.proxy.async", fence_proxy}};
}

}  // namespace fullwarp::simulator

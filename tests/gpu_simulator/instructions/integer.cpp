// Integer and bit instructions, and moves. They compute in 64 bits, whatever their type.
#include <algorithm>

#include "gpu_simulator/machine.hpp"

namespace fullwarp::simulator {
namespace {

using U64 = std::uint64_t;
using S64 = std::int64_t;
__extension__ using U128 = unsigned __int128;
constexpr Type kU32{};
constexpr Type kPredicate{.bits = 1};

/// Operand 0 becomes `compute(a, b, c, d)` of the next operands, which have the types `sources`.
template <std::size_t kSources, class Compute>
Action on_integers(const Statement& statement, Type result, const std::array<Type, kSources>& sources,
                   Compute compute) {
  std::array<Operand, kSources + 1> operands;
  require_form(statement.groups.size() == operands.size());
  for (std::size_t i = 0; i < operands.size(); ++i) operands[i] = statement.operand(i);
  return [=](Warp& warp) {
    [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
      const std::array<Integers, kSources> in{warp.integers(operands[kIndex + 1], sources[kIndex])...};
      Integers out;
      for (int lane = 0; lane < kLanes; ++lane) out[lane] = compute(in[kIndex][lane]...);
      warp.set(operands[0], out, result);
    }(std::make_index_sequence<kSources>());
  };
}

Type take_integer_type(Statement& statement) {
  const Type type = statement.take_type();
  require_form(!type.is_float);
  return type;
}

/// For instructions whose operands all have one type.
template <std::size_t kSources, auto kCompute>
Action same_type(Statement& statement) {
  std::array<Type, kSources> sources;
  sources.fill(take_integer_type(statement));
  return on_integers(statement, sources[0], sources, kCompute);
}

/// XOR with this makes an unsigned comparison right for the type.
U64 order_bias(Type type) { return type.is_signed ? U64{1} << 63 : 0; }
U64 low_bits(U64 count) { return count >= 64 ? ~U64{0} : (U64{1} << count) - 1; }

U64 high_product(U64 a, U64 b, Type type) {
  if (type.bits < 64) return a * b >> type.bits;
  const U64 high = static_cast<U64>(U128{a} * b >> 64);
  return type.is_signed ? high - (a >> 63) * b - (b >> 63) * a : high;
}

template <bool kAdds>
Action multiply(Statement& statement) {
  const std::string_view half = statement.take_one_of({"lo", "hi", "wide"});
  const Type type = take_integer_type(statement);
  const Type result{.bits = half == "wide" ? 2 * type.bits : type.bits, .is_signed = type.is_signed};
  if (!kAdds) statement.groups.push_back({statement.all_lanes});
  const std::array sources{type, type, result};
  if (half == "hi")
    return on_integers(statement, result, sources,
                       [=](U64 a, U64 b, U64 c) { return high_product(a, b, type) + (kAdds ? c : 0); });
  return on_integers(statement, result, sources, [](U64 a, U64 b, U64 c) { return a * b + (kAdds ? c : 0); });
}

template <bool kRemainder>
Action divide(Statement& statement) {
  const Type type = take_integer_type(statement);
  return on_integers<2>(statement, type, {type, type}, [=](U64 a, U64 b) {
    // The ISA leaves the result open, and raises no error.
    if (b == 0) return ~U64{0};
    U64 quotient = a / b;
    if (type.is_signed)
      quotient = b == ~U64{0} ? 0 - a : static_cast<U64>(static_cast<S64>(a) / static_cast<S64>(b));
    return kRemainder ? a - quotient * b : quotient;
  });
}

template <bool kLarger>
Action extreme(Statement& statement) {
  const Type type = take_integer_type(statement);
  return on_integers<2>(statement, type, {type, type}, [bias = order_bias(type)](U64 a, U64 b) {
    return ((a ^ bias) > (b ^ bias)) == kLarger ? a : b;
  });
}

Action shift_left(Statement& statement) {
  const Type type = take_integer_type(statement);
  return on_integers<2>(statement, type, {type, kU32}, [](U64 a, U64 by) { return by < 64 ? a << by : 0; });
}

Action shift_right(Statement& statement) {
  const Type type = take_integer_type(statement);
  return on_integers<2>(statement, type, {type, kU32}, [is_signed = U64{type.is_signed}](U64 a, U64 by) {
    const U64 sign = 0 - ((a >> 63) & is_signed);
    return (by < 64 ? (a ^ sign) >> by : 0) ^ sign;
  });
}

Action funnel_shift(Statement& statement) {
  const bool left = statement.take_one_of({"l", "r"}) == "l";
  const bool clamps = statement.take_one_of({"clamp", "wrap"}) == "clamp";
  return on_integers<3>(statement, statement.take_type(), {}, [=](U64 low, U64 high, U64 by) {
    by = clamps ? std::min<U64>(by, 32) : by % 32;
    return left ? (high << 32 | low) << by >> 32 : (high << 32 | low) >> by;
  });
}

Action extract_bits(Statement& statement) {
  const Type type = take_integer_type(statement);
  return on_integers<3>(statement, type, {type, kU32, kU32}, [=](U64 a, U64 start, U64 length) {
    start = std::min<U64>(start % 256, 63);
    length %= 256;
    if (!type.is_signed || length == 0) return a >> start & low_bits(length);
    const U64 unused = 64 - std::min<U64>(length, 64);
    return static_cast<U64>(static_cast<S64>(static_cast<U64>(static_cast<S64>(a) >> start) << unused) >>
                            unused);
  });
}

Action insert_bits(Statement& statement) {
  const Type type = take_integer_type(statement);
  return on_integers<4>(statement, type, {type, type, kU32, kU32},
                        [](U64 field, U64 base, U64 start, U64 length) {
                          start %= 256;
                          if (start >= 64) return base;
                          const U64 mask = low_bits(length % 256) << start;
                          return (base & ~mask) | (field << start & mask);
                        });
}

U64 permute_bytes(U64 low, U64 high, U64 selectors) {
  U64 result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const U64 byte = (high << 32 | low) >> (selectors % 8 * 8) & 0xff;
    result |= ((selectors & 8) != 0 ? (byte >> 7) * 0xff : byte) << (8 * i);
  }
  return result;
}

Action count_leading_zeros(Statement& statement) {
  const Type type = take_integer_type(statement);
  return on_integers<1>(statement, kU32, {type}, [=](U64 a) { return type.bits - std::bit_width(a); });
}

Action find_top_bit(Statement& statement) {
  const bool as_shift = statement.take("shiftamt");
  const Type type = take_integer_type(statement);
  return on_integers<1>(statement, kU32, {type}, [=](U64 a) {
    const int width = static_cast<int>(std::bit_width(type.is_signed && (a >> 63) != 0 ? ~a : a));
    return as_shift && width > 0 ? type.bits - width : width - 1;
  });
}

U64 reverse_word(U64 a) {
  U64 result = 0;
  for (int bit = 0; bit < 32; ++bit) result |= (a >> bit & 1) << (31 - bit);
  return result;
}

Action select(Statement& statement) {
  const Type type = statement.take_type();
  if (type.bits != 32)
    return on_integers<3>(statement, type, {type, type, kPredicate},
                          [](U64 a, U64 b, U64 c) { return c != 0 ? a : b; });
  return [to = statement.operand(0), a = statement.operand(1), b = statement.operand(2),
          c = statement.operand(3)](Warp& warp) {
    const Words& chosen = warp.words(c);
    const Words& first = warp.words(a);
    Words out = warp.words(b);
    for (int lane = 0; lane < kLanes; ++lane)
      out[lane] ^= (out[lane] ^ first[lane]) & (0 - (chosen[lane] & 1));
    warp.set(to, out);
  };
}

/// Also packs `{a, b}` into one register, and unpacks it.
Action move(Statement& statement) {
  const Type type = statement.take_type();
  const std::vector<Operand>& to = statement.group(0);
  const std::vector<Operand>& from = statement.group(1);
  if (type.bits == 32 && to.size() == from.size())
    return [to = to[0], from = from[0]](Warp& warp) { warp.set(to, warp.words(from)); };
  const Type to_part{.bits = type.bits / static_cast<int>(to.size())};
  const Type from_part{.bits = type.bits / static_cast<int>(from.size())};
  return [=](Warp& warp) {
    Integers whole{};
    for (std::size_t i = 0; i < from.size(); ++i) {
      const Integers part = warp.integers(from[i], from_part);
      for (int lane = 0; lane < kLanes; ++lane) whole[lane] |= part[lane] << (i * from_part.bits);
    }
    for (const Operand& part : to) {
      warp.set(part, whole, to_part);
      for (U64& rest : whole) rest >>= to_part.bits % 64;
    }
  };
}

/// One bit each for less, equal, greater and unordered.
template <class T>
Words relations(const Lanes<T>& a, const Lanes<T>& b) {
  Words out;
  for (int lane = 0; lane < kLanes; ++lane) {
    const std::uint32_t ordered =
        (a[lane] < b[lane] ? 1 : 0) | (a[lane] == b[lane] ? 2 : 0) | (a[lane] > b[lane] ? 4 : 0);
    out[lane] = ordered == 0 ? 8 : ordered;
  }
  return out;
}

Words compare(const Warp& warp, const Operand& a, const Operand& b, Type type) {
  if (type.is_float) return relations(warp.floats(a), warp.floats(b));
  if (!type.is_signed) return relations(warp.integers(a, type), warp.integers(b, type));
  return relations(std::bit_cast<Lanes<S64>>(warp.integers(a, type)),
                   std::bit_cast<Lanes<S64>>(warp.integers(b, type)));
}

Action set_predicate(Statement& statement) {
  // A comparison's place in the list, from 1, has the bits of the relations that it accepts.
  const Statement::Names names{"lt",  "eq",  "le",  "gt",  "ne",  "ge",  "num",
                               "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"};
  const auto accepted =
      static_cast<std::uint32_t>(std::ranges::find(names, statement.take_one_of(names)) - names.begin() + 1);
  const Type type = statement.take_type();
  require_form(accepted <= names.size() && statement.group(0).size() == 1 &&
               (!type.is_float || type.bits != 64));
  return [=, to = statement.operand(0), a = statement.operand(1), b = statement.operand(2)](Warp& warp) {
    Words out = compare(warp, a, b, type);
    for (std::uint32_t& relation : out) relation = (relation & accepted) != 0 ? 1 : 0;
    warp.set(to, out);
  };
}

Action convert_address(Statement& statement) {
  const bool from_generic = statement.take("to");
  const U64 window = window_of(statement.take_space());
  const Type type = statement.take_type();
  return on_integers<1>(statement, type, {type},
                        [step = from_generic ? 0 - window : window](U64 a) { return a + step; });
}

}  // namespace

InstructionSet integer_instructions() {
  return {
      {"add", same_type<2, [](U64 a, U64 b) { return a + b; }>},
      {"sub", same_type<2, [](U64 a, U64 b) { return a - b; }>},
      {"neg", same_type<1, [](U64 a) { return 0 - a; }>},
      {"abs", same_type<1, [](U64 a) { return (a >> 63) != 0 ? 0 - a : a; }>},
      {"and", same_type<2, [](U64 a, U64 b) { return a & b; }>},
      {"or", same_type<2, [](U64 a, U64 b) { return a | b; }>},
      {"xor", same_type<2, [](U64 a, U64 b) { return a ^ b; }>},
      {"not", same_type<1, [](U64 a) { return ~a; }>},
      {"popc", same_type<1, [](U64 a) { return std::popcount(a); }>},
      {"prmt", same_type<3, permute_bytes>},
      {"brev.b32", [](Statement& statement) { return on_integers<1>(statement, kU32, {}, reverse_word); }},
      {"mul", multiply<false>},
      {"mad", multiply<true>},
      {"div", divide<false>},
      {"rem", divide<true>},
      {"min", extreme<false>},
      {"max", extreme<true>},
      {"shl", shift_left},
      {"shr", shift_right},
      {"shf", funnel_shift},
      {"bfe", extract_bits},
      {"bfi", insert_bits},
      {"clz", count_leading_zeros},
      {"bfind", find_top_bit},
      {"selp", select},
      {"mov", move},
      {"setp", set_predicate},
      {"cvta", convert_address},
  };
}

}  // namespace fullwarp::simulator

#pragma once

#include <string_view>
#include <type_traits>

// The *_abi.hpp files declare what we use of NVIDIA's C interfaces, since a build may lack their headers.
// Each declaration names its counterpart there. Here the macros drop that name. tests/device/abi_check.cpp
// defines them to compare the two, and is compiled with the tests.
#ifndef ABI_VALUE
/// A constant.
#define ABI_VALUE(value, theirs) value
/// A constant that their header casts to a pointer.
#define ABI_HANDLE(value, theirs) value
/// Starts a struct that has the layout of each of the types that follow.
#define ABI_STRUCT(Ours, ...) static_assert(true)
/// The same for a struct that has only their first fields.
#define ABI_PREFIX(Ours, ...) static_assert(true)
/// The name of a field that we read or write.
#define ABI_FIELD(name, theirs) name
#define ABI_CHECK_FUNCTIONS(Signature, names, ...) static_assert(true)
#endif

/// Declares all the functions of this namespace's `AbiTag` that have one signature.
#define ABI_FUNCTIONS(Signature, ...)                                                \
  consteval std::string_view functions_with(AbiTag, std::add_pointer_t<Signature>) { \
    return " " #__VA_ARGS__ ",";                                                     \
  }                                                                                  \
  ABI_CHECK_FUNCTIONS(Signature, #__VA_ARGS__, __VA_ARGS__)

namespace fullwarp::gpu {

/// `list` is as in " first, second,".
constexpr bool has_word(std::string_view list, std::string_view word) {
  for (auto at = list.find(word); at != std::string_view::npos; at = list.find(word, at + 1)) {
    if (at > 0 && list[at - 1] == ' ' && list[at + word.size()] == ',') return true;
  }
  return false;
}

/// It is not constexpr, so a call of it stops the compiler.
void add_this_function_to_its_abi_header();

/// A function's name. It compiles only if ABI_FUNCTIONS declares that name with exactly this signature.
template <class AbiTag, class Signature>
struct Symbol {
  consteval Symbol(const char* text) : name(text) {
    if (!has_word(functions_with(AbiTag(), static_cast<Signature*>(nullptr)), text))
      add_this_function_to_its_abi_header();
  }

  const char* name;
};

/// For a function that returns a status, where a call's arguments give the parameters' types.
template <class AbiTag, class... Parameters>
using SymbolFor = std::type_identity_t<Symbol<AbiTag, int(Parameters...)>>;

}  // namespace fullwarp::gpu

#pragma once

#include <string>

#include "device/gpu/records.hpp"
#include "verify/machine.hpp"
#include "verify/rules/conditions.hpp"

namespace fullwarp::verify {

/// Those of the machine, and of `gpu` unless that is null. docs/verify.md lists them.
[[nodiscard]] Facts facts_of(const Machine& machine, const records::Gpu* gpu);

/// Replaces each `{name}` by that fact.
[[nodiscard]] std::string with_facts(const std::string& text, const Facts& facts);

/// The links over which `from` reaches `to`, directly or through switches.
[[nodiscard]] int nvlinks_between(const records::Gpu& from, const records::Gpu& to);

}  // namespace fullwarp::verify

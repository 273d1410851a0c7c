#include "verify/checks/architectures.hpp"

#include <algorithm>

#include "verify/rules/conditions.hpp"

namespace fullwarp::verify {
namespace {

Support support_by(const std::vector<long>& card, std::string_view architecture) {
  std::vector<long> built = version_parts(architecture.substr(architecture.find('_') + 1));
  if (built.size() == 1) built = {built.front() / 10, built.front() % 10};
  if (built.size() != 2 || built > card) return Support::none;
  // "a" marks code for one chip alone, and "f" code for one family.
  const bool same_family = built.front() == card.front();
  if ((architecture.ends_with('a') && built != card) || (architecture.ends_with('f') && !same_family))
    return Support::none;
  const bool is_ptx = architecture.starts_with("compute_");
  if (!is_ptx && same_family) return Support::machine_code;
  return is_ptx || architecture.ends_with("+PTX") ? Support::from_ptx : Support::none;
}

}  // namespace

Support support_for(std::string_view capability, std::span<const std::string> architectures) {
  std::vector<long> card = version_parts(capability);
  card.resize(2);
  Support best = Support::none;
  for (const std::string& architecture : architectures) best = std::max(best, support_by(card, architecture));
  return best;
}

}  // namespace fullwarp::verify

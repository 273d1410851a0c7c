#include "device/gpu/visible_cards.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "base/text.hpp"

namespace fullwarp::gpu {
namespace {

/// A UUID may be cut short, as long as one card alone matches.
std::optional<std::size_t> card_with_uuid(std::span<const CardIdentity> cards, std::string_view entry) {
  // Drivers before R470 name an instance MIG-GPU-<the card's UUID>/<GPU instance>/<compute instance>.
  if (entry.starts_with("MIG-GPU-")) entry = entry.substr(4, entry.find('/') - 4);
  const auto matches = [&](const std::string& uuid) { return to_lower(uuid).starts_with(to_lower(entry)); };
  std::optional<std::size_t> found;
  for (std::size_t index = 0; index < cards.size(); ++index) {
    if (!matches(cards[index].uuid) && std::ranges::none_of(cards[index].mig_uuids, matches)) continue;
    if (found) return std::nullopt;
    found = index;
  }
  return found;
}

std::optional<std::size_t> card_with_number(std::span<const CardIdentity> cards, std::string_view entry) {
  std::size_t index = 0;
  const bool read = std::from_chars(entry.data(), entry.data() + entry.size(), index).ec == std::errc();
  return read && index < cards.size() ? std::optional(index) : std::nullopt;
}

std::vector<VisibleCard> all_cards(std::size_t count, bool numbered) {
  std::vector<VisibleCard> all;
  all.reserve(count);
  for (std::size_t index = 0; index < count; ++index)
    all.push_back({index, numbered ? std::optional(static_cast<int>(index)) : std::nullopt});
  return all;
}

std::optional<std::string_view> variable(const char* name, const Variables& overrides) {
  const char* value = std::getenv(name);
  for (const auto& entry : overrides) {
    if (entry.first == name) value = entry.second.c_str();
  }
  return value == nullptr ? std::nullopt : std::optional<std::string_view>(value);
}

}  // namespace

std::vector<VisibleCard> select_visible(std::span<const CardIdentity> cards,
                                        std::optional<std::string_view> visible, bool in_bus_order) {
  const bool numbers_agree = in_bus_order || std::ranges::all_of(cards, [&](const CardIdentity& card) {
                               return card.name == cards.front().name;
                             });
  if (!visible) return all_cards(cards.size(), numbers_agree);

  std::vector<VisibleCard> selected;
  for (const std::string_view part : split(*visible, ',')) {
    const std::string_view entry = trim(part);
    const bool by_uuid = entry.starts_with("GPU-") || entry.starts_with("MIG-");
    const std::optional<std::size_t> index =
        by_uuid ? card_with_uuid(cards, entry) : card_with_number(cards, entry);
    // CUDA keeps the entries before the first that it cannot use.
    if (!index) break;
    if (!by_uuid && !numbers_agree) return all_cards(cards.size(), false);
    if (std::ranges::find(selected, *index, &VisibleCard::index) != selected.end()) {
      // A process sees one instance of a card. A whole card named twice makes CUDA refuse the list.
      if (entry.starts_with("MIG-")) continue;
      return {};
    }
    selected.push_back({*index, static_cast<int>(selected.size())});
  }
  return selected;
}

std::vector<VisibleCard> visible_cards(std::span<const nvml::Card> cards, const Variables& overrides) {
  std::vector<CardIdentity> identities;
  for (const nvml::Card& card : cards) {
    CardIdentity& identity = identities.emplace_back(card.name().value_or(""), card.uuid().value_or(""));
    for (const nvml::MigInstance& instance : card.mig_instances().value_or(std::vector<nvml::MigInstance>()))
      identity.mig_uuids.push_back(instance.uuid.value_or(""));
  }
  return select_visible(identities, variable("CUDA_VISIBLE_DEVICES", overrides),
                        variable("CUDA_DEVICE_ORDER", overrides) == "PCI_BUS_ID");
}

}  // namespace fullwarp::gpu

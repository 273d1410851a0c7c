#include "verify/probes/nccl_log.hpp"

#include <set>

#include "base/text.hpp"

namespace fullwarp::verify {

std::optional<std::string> transport_in(std::string_view log) {
  constexpr std::string_view kVia = " via ";
  std::set<std::string> transports;
  for (const std::string_view line : split(log, '\n')) {
    // "Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM/read"
    const std::size_t via = line.find(kVia, line.find("->", line.find("Channel ")));
    if (via == std::string_view::npos) continue;
    const std::string_view path = trim(line.substr(via + kVia.size()));
    transports.emplace(path.substr(0, path.find('/', path.find('/') + 1)));
  }
  if (transports.empty()) return std::nullopt;
  return join(std::vector(transports.begin(), transports.end()), ", ");
}

}  // namespace fullwarp::verify

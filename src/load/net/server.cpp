#include "load/net/server.hpp"

#include <fmt/core.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>

#include <cstdlib>
#include <cstring>
#include <memory>

#include "base/descriptor.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::load {
namespace {

bool same_host(const sockaddr* first, const sockaddr* second) {
  if (first == nullptr || first->sa_family != second->sa_family) return false;
  if (first->sa_family == AF_INET)
    return reinterpret_cast<const sockaddr_in*>(first)->sin_addr.s_addr ==
           reinterpret_cast<const sockaddr_in*>(second)->sin_addr.s_addr;
  return IN6_ARE_ADDR_EQUAL(&reinterpret_cast<const sockaddr_in6*>(first)->sin6_addr,
                            &reinterpret_cast<const sockaddr_in6*>(second)->sin6_addr);
}

}  // namespace

Server::Server(Url where, const TlsOptions& options) : url(std::move(where)) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(url.host.c_str(), std::to_string(url.port).c_str(), &hints, &found);
      error != 0)
    throw InvalidInput(fmt::format("cannot find the host {}: {}", quote(url.host), ::gai_strerror(error)));
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(found, ::freeaddrinfo);
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    Address& address = addresses.emplace_back();
    address.size = entry->ai_addrlen;
    std::memcpy(&address.storage, entry->ai_addr, address.size);
  }
  if (url.tls) tls.emplace(url, options);
}

std::optional<Interface> interface_towards(const Address& address) {
  // Connecting a datagram socket picks the route, and sends nothing.
  const Descriptor probe(::socket(address.storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  Address local{.size = sizeof(sockaddr_storage)};
  ifaddrs* list = nullptr;
  if (::connect(probe.get(), address.get(), address.size) != 0 ||
      ::getsockname(probe.get(), reinterpret_cast<sockaddr*>(&local.storage), &local.size) != 0 ||
      same_host(local.get(), address.get()) || ::getifaddrs(&list) != 0)
    return std::nullopt;
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(list, ::freeifaddrs);
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (!same_host(entry->ifa_addr, local.get())) continue;
    const std::filesystem::path folder = std::filesystem::path("/sys/class/net") / entry->ifa_name;
    std::error_code unreadable;
    // Bridges and veth pairs claim a speed that nothing enforces.
    if (!std::filesystem::exists(folder / "device", unreadable)) break;
    const double megabits = std::strtod(read_system_file(folder / "speed").value_or("").c_str(), nullptr);
    if (megabits > 0) return Interface{entry->ifa_name, megabits * 1e6 / 8};
  }
  return std::nullopt;
}

}  // namespace fullwarp::load

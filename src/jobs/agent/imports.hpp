#pragma once

#include <span>
#include <string_view>

namespace fullwarp::jobs::agent {

struct Redirection {
  std::string_view symbol;
  void* target;
};

/// Makes the objects that are loaded now call `target` where they import `symbol`, as the loader would have
/// if it had been preloaded.
void redirect_imports(std::span<const Redirection> redirections);

}  // namespace fullwarp::jobs::agent

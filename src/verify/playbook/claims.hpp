#pragma once

#include "verify/playbook/experiments.hpp"

namespace fullwarp::verify {

/// Whatever keeps its experiment from running makes a claim not testable, with the reason.
[[nodiscard]] records::Claim test_claim(const Playbook& playbook, const Claim& claim, const Testbed& testbed);

}  // namespace fullwarp::verify

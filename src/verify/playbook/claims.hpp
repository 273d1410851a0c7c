#pragma once

#include "verify/playbook/experiments.hpp"

namespace fullwarp::verify {

/// Whatever keeps its experiment from running makes a claim not testable, with the reason.
[[nodiscard]] records::Claim test_claim(const Playbook& playbook, const PlaybookClaim& claim,
                                        const ExperimentContext& context);

}  // namespace fullwarp::verify

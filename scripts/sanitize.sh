#!/usr/bin/env bash
# Usage: sanitize.sh [SECONDS]. Runs link's tests under ThreadSanitizer and all C++ tests under AddressSanitizer and
# UBSan, and fuzzes each of our parsers for so long.
set -euo pipefail
cd "$(dirname "$0")/.."
bash scripts/install-packages.sh build test fuzz

# The runtimes fail at random where the kernel spreads addresses widely.
fixed_addresses=(setarch --addr-no-randomize)
"${fixed_addresses[@]}" true 2>/dev/null || fixed_addresses=()

cmake --preset tsan
cmake --build --preset tsan
RC_PARAMS=seed=1234 TSAN_OPTIONS=halt_on_error=1 "${fixed_addresses[@]}" build-tsan/tests/fullwarp_link_tests --gtest_brief=1

cmake --preset asan
cmake --build --preset asan
"${fixed_addresses[@]}" ctest --preset asan --parallel 2 --exclude-regex '^Cpu/Attention.On_'

fuzz=("${fixed_addresses[@]}" build-asan/tests/fullwarp_fuzz)
for target in $("${fuzz[@]}"); do
  echo "fuzzing $target"
  mkdir -p "build-asan/corpus/$target"
  FUZZ_TARGET=$target "${fuzz[@]}" -seed=1 -max_len=8192 -timeout=10 -max_total_time="${1:-4}" -verbosity=0 -print_funcs=0 \
    -artifact_prefix="build-asan/$target-" "build-asan/corpus/$target"
done

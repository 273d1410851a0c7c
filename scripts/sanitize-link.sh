#!/usr/bin/env bash
# Usage: sanitize-link.sh [SECONDS]. Runs link's tests under ThreadSanitizer, and fuzzes its parsers for so long.
set -euo pipefail
cd "$(dirname "$0")/.."
bash scripts/install-packages.sh fuzz

cmake --preset tsan
cmake --build --preset tsan
# GCC 12's runtime fails at random where the kernel spreads addresses widely.
fixed_addresses=(setarch --addr-no-randomize)
"${fixed_addresses[@]}" true 2>/dev/null || fixed_addresses=()
RC_PARAMS=seed=1234 TSAN_OPTIONS=halt_on_error=1 "${fixed_addresses[@]}" build-tsan/tests/fullwarp_link_tests --gtest_brief=1

clang++-19 -std=c++20 -O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -DFMT_HEADER_ONLY \
  -Iinclude -Isrc -Ibuild-tsan/src/generated -o build-tsan/fuzz_link tests/link/fuzz.cpp \
  src/link/{element_type,fork,layout}.cpp src/link/channel/note.cpp src/link/wire/{batcher,checksum,checksum_avx2,frame,tensor_frame}.cpp \
  src/core/{names,text}.cpp src/cpu/isa.cpp src/gpu/{device,device_without_cuda}.cpp src/tensor/shape.cpp
"${fixed_addresses[@]}" build-tsan/fuzz_link -seed=1 -max_len=512 -max_total_time="${1:-10}" -verbosity=0 -print_funcs=0 \
  -artifact_prefix=build-tsan/

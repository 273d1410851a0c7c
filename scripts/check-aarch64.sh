#!/usr/bin/env bash
# Cross-builds for 64-bit Arm without CUDA, and runs the C++ tests under qemu. It needs Debian on x86-64.
set -euo pipefail
cd "$(dirname "$0")/.."
bash scripts/install-packages.sh build cross

mapfile -t libraries < <(bash scripts/install-packages.sh --list libraries test-libraries)
ARCHITECTURE=arm64 bash scripts/unpack-packages.sh .toolchain/aarch64 "${libraries[@]}"
cmake --preset aarch64
cmake --build --preset aarch64
# qemu 7.2 aborts at a forked child's first thread, and cannot tell posix_spawn that a program is missing.
ctest --preset aarch64 --parallel 2 --exclude-regex 'WorksInAForkedChild|AProbeThatCannotStart|^Cpu/Attention.On_'

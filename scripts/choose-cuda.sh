#!/usr/bin/env bash
# Prints the nvcc to build with: the first that supports this machine's GPUs and driver, and that passes
# a trial compile. If there is none, it prints nothing, and says why on standard error.
#
#   --fetch  When a GPU is present and no toolkit suits it, download one into .toolchain/.
#
# CUDACXX names the only nvcc to consider. The driver is only ever asked questions.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
fetched=${FULLWARP_TOOLCHAIN:-$root/.toolchain}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Capabilities as 70, 86, 120, lowest first; and the driver's major version. Both are empty with no GPU.
capabilities=() driver=
if report=$(timeout 20 nvidia-smi --query-gpu=compute_cap,driver_version --format=csv,noheader 2>/dev/null); then
  mapfile -t capabilities < <(sed -nE 's/^ *([0-9]+)\.([0-9]),.*/\1\2/p' <<<"$report" | sort -nu)
  driver=$(sed -nE '1s/^.*, *([0-9]+)\..*/\1/p' <<<"$report")
fi

# Prints why a toolkit of version $1.$2 does not suit this machine, or nothing.
objection() {
  local major=$1 minor=$2 lowest=${capabilities[0]:-}
  if ((major < 12)); then
    echo "fullwarp needs CUDA 12.0 or later"
  elif [[ -n $lowest ]] && ((lowest < 50)); then
    echo "no CUDA 12 or 13 supports capability ${lowest%?}.${lowest: -1}"
  elif [[ -n $lowest ]] && ((major >= 13 && lowest < 75)); then
    echo "CUDA 13 dropped capability ${lowest%?}.${lowest: -1}; 12.9 is the last that supports it"
  elif [[ -n $driver ]] && ((driver < (major >= 13 ? 580 : 525))); then
    echo "driver $driver is too old for CUDA $major, which needs $((major >= 13 ? 580 : 525))"
  elif [[ -n $lowest ]] && ((capabilities[-1] >= 100 && major == 12 && minor < 8)); then
    echo "Blackwell GPUs need CUDA 12.8 or later"
  fi
}

# Host compilers and glibc versions break toolkits in ways that no table keeps up with.
trial_compile() {
  cat >"$scratch/trial.cu" <<'CU'
#include <cuda.h>
#include <cuda_bf16.h>
#include <cmath>
#include <span>
#include <string>
__global__ void trial(float* x) { *x = sqrtf(*x); }
int main() { int count; return cudaGetDeviceCount(&count); }
CU
  local home
  home=$(dirname "$(readlink -f "$1")")/..
  "$1" -std=c++20 -ccbin "${CXX:-c++}" -gencode arch=compute_90a,code=sm_90a -L"$home/lib" \
    "$scratch/trial.cu" -o "$scratch/trial" >"$scratch/log" 2>&1
}

# Prints $1 and ends the script if it will do.
consider() {
  local nvcc=$1 version reason
  version=$("$nvcc" --version 2>/dev/null | sed -nE 's/.*release ([0-9]+)\.([0-9]+).*/\1 \2/p') || true
  if [[ -z $version ]]; then
    echo "  $nvcc does not run" >>"$scratch/reasons"
    return
  fi
  reason=$(objection "${version% *}" "${version#* }")
  if [[ -z $reason ]] && ! trial_compile "$nvcc"; then
    reason="a trial compile failed: $(grep -m1 -iE 'error|fatal' "$scratch/log" || tail -n1 "$scratch/log")"
  fi
  if [[ -z $reason ]]; then
    echo "$nvcc"
    exit 0
  fi
  echo "  $nvcc (CUDA ${version/ /.}): $reason" >>"$scratch/reasons"
}

installed_compilers() {
  if [[ -n ${CUDACXX:-} ]]; then
    command -v "$CUDACXX" || echo "$CUDACXX"
    return
  fi
  local nvcc
  {
    type -ap nvcc || true
    printf '%s\n' "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc" /usr/local/cuda/bin/nvcc
    printf '%s\n' /usr/local/cuda-*/bin/nvcc "$fetched"/cuda-*/bin/nvcc | sort -rV
  } | while read -r nvcc; do
    if [[ -x $nvcc ]]; then readlink -f "$nvcc"; fi
  done | awk '!seen[$0]++'
}

mapfile -t compilers < <(installed_compilers)
for nvcc in "${compilers[@]}"; do consider "$nvcc"; done

if [[ ${1:-} == --fetch && -z ${CUDACXX:-} ]] && ((${#capabilities[@]} > 0)); then
  for version in 13.0 12.9; do
    reason=$(objection "${version%.*}" "${version#*.}")
    [[ -z $reason ]] || continue
    if [[ ! -x $fetched/cuda-$version/bin/nvcc ]]; then
      if bash "$root/scripts/fetch-cuda.sh" "$version" "$fetched/cuda-$version" >&2; then
        consider "$fetched/cuda-$version/bin/nvcc"
      else
        echo "  CUDA $version could not be downloaded" >>"$scratch/reasons"
      fi
    fi
    break
  done
  [[ -z $reason ]] || echo "  No toolkit to download: $reason" >>"$scratch/reasons"
fi

if [[ -s $scratch/reasons ]]; then cat "$scratch/reasons" >&2; else echo "  No CUDA toolkit was found." >&2; fi

#!/usr/bin/env bash
# Installs the missing Debian or Ubuntu packages of the named groups: build, test, lint, fuzz, slurm, venv.
# None of them is, or depends on, a GPU driver.
set -euo pipefail

if ! command -v apt-get >/dev/null; then
  echo "fullwarp: this is not Debian or Ubuntu; install what docs/building.md lists yourself." >&2
  exit 0
fi

is_installed() { [[ $(dpkg-query -W -f='${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

# Boost's packages conflict with one another, so one that is there is kept. Debian 12's default is 1.74.
boost_package() {
  if [[ -e /usr/include/boost/version.hpp ]]; then return; fi
  if grep -qx 'VERSION_CODENAME=bookworm' /etc/os-release; then echo libboost1.81-dev; else echo libboost-dev; fi
}

packages_of() {
  case $1 in
    build) echo g++ cmake ninja-build ccache libcli11-dev libfmt-dev nlohmann-json3-dev libhwy-dev libjs-chart.js \
      libtomlplusplus-dev libpugixml-dev libssl-dev libnghttp2-dev libprotozero-dev libstb-dev \
      libsqlite3-dev libxxhash-dev "$(boost_package)" ;;
    test) echo libgtest-dev libgmock-dev librapidcheck-dev python3-dev python3-venv binutils git openssl ;;
    lint) echo clang-format-19 clang-tidy-19 shellcheck ;;
    fuzz) echo clang-19 libclang-rt-19-dev ;;
    slurm) echo slurmctld slurmd slurm-client munge ;;
    venv) echo python3-venv ca-certificates ;;
    *) echo "unknown group: $1" >&2; return 2 ;;
  esac
}

missing=()
for group in "$@"; do
  packages=$(packages_of "$group")
  for package in $packages; do is_installed "$package" || missing+=("$package"); done
done
((${#missing[@]} > 0)) || exit 0

as_root=()
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "fullwarp: packages are missing. As root, run: apt-get install ${missing[*]}" >&2
    exit 2
  fi
  as_root=(sudo)
fi
echo "fullwarp: installing ${missing[*]}" >&2
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"

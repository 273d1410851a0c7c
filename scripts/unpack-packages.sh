#!/usr/bin/env bash
# Usage: [ARCHITECTURE=arm64] unpack-packages.sh FOLDER PACKAGE...
# Unpacks Debian's or Ubuntu's packages there, without root and without their dependencies.
set -euo pipefail
folder=$1
shift
[[ $(cat "$folder/packages" 2>/dev/null) != "$*" ]] || exit 0
command -v apt-get >/dev/null

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch/lists/partial" "$folder"
architecture=${ARCHITECTURE:-$(dpkg --print-architecture)}
apt=(apt-get -qq -o Dir::State::Lists="$scratch/lists" -o Dir::Cache="$scratch" -o APT::Sandbox::User="$(id -un)"
  -o APT::Architecture="$architecture" -o APT::Architectures="$architecture")
# One source that is out of reach need not stop the others.
"${apt[@]}" update 2>/dev/null || true
(cd "$scratch" && "${apt[@]}" download "$@")
for package in "$scratch"/*.deb; do dpkg-deb --extract "$package" "$folder"; done
echo "$*" >"$folder/packages"

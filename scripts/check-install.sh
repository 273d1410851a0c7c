#!/usr/bin/env bash
# After `make`: packs the .deb and the tarball, and builds another project against each.
set -euo pipefail
cd "$(dirname "$0")/.."
bash scripts/install-packages.sh package
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cpack --config build/CPackConfig.cmake -B "$scratch"
dpkg-deb --field "$scratch"/*.deb Depends | grep libc6
dpkg-deb --extract "$scratch"/*.deb "$scratch/deb"
mkdir "$scratch/tar"
tar -xf "$scratch"/*.tar.gz -C "$scratch/tar" --strip-components 1
cp -r examples "$scratch"
cd "$scratch"
for prefix in deb/usr tar; do
  "$prefix/bin/fullwarp" --version
  cmake -S examples/another-project -B "user-of-${prefix%/*}" -G Ninja -DCMAKE_PREFIX_PATH="$PWD/$prefix" >/dev/null
  cmake --build "user-of-${prefix%/*}"
  [[ $("user-of-${prefix%/*}/attention") == 2.5 ]]
done

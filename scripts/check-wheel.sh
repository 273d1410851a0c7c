#!/usr/bin/env bash
# After `make`: builds the wheel and audits it. Then uses it in two versions of Python, away from the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."
toolchain=$(realpath -m .toolchain)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

bash scripts/build-wheel.sh "$scratch"
newer=$toolchain/python-3.14
[[ -x $newer/bin/python3 ]] || bash scripts/install-conda.sh "$newer" 'python 3.14.* *_cp314'
cd "$scratch"
wheel=$(ls ./fullwarp-*-cp311-abi3-manylinux_*.whl)
"$toolchain/wheel/bin/python" -m auditwheel show "$wheel" | grep -F '"manylinux_'
"$toolchain/wheel/bin/python" -m abi3audit --strict --summary "$wheel"

for python in "$toolchain/wheel/bin/python" "$newer/bin/python3"; do
  rm -rf env
  "$python" -m venv --without-pip env
  # With nothing on PATH, there is no compiler.
  PATH='' "$toolchain/wheel/bin/python" -m pip --python env install --quiet --disable-pip-version-check --only-binary :all: "$wheel"
  env/bin/python - <<'END'
import fullwarp, fullwarp.link, sys
print(sys.version.split()[0], fullwarp.time(int, max_time="10ms"))
assert fullwarp.link.unpack(fullwarp.link.pack(7, b"payload"))[1] == b"payload"
# An exception must get from the module through nanobind's back end, which is another library.
try:
    fullwarp.time(int, cache="lukewarm")
except ValueError as error:
    assert "lukewarm" in str(error)
else:
    sys.exit("a wrong argument was accepted")
END
  test -e env/lib/python3.[0-9]*[0-9]/site-packages/fullwarp/_core.pyi
  [[ $(env/bin/python -m fullwarp --version) == "$(env/bin/fullwarp --version)" ]]
done
# The command must find the package beside it, and miss only PyTorch.
env -u FULLWARP_PYTHON env/bin/fullwarp survey --out results
grep -q 'env/bin/python3 lacks PyTorch' results/results.jsonl
test -s results/report.html

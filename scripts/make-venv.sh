#!/usr/bin/env bash
# Usage: make-venv.sh FOLDER REQUIREMENTS. Does nothing if the folder already has those requirements.
set -euo pipefail
folder=$1 requirements=$2

if cmp -s "$requirements" "$folder/requirements.txt"; then exit 0; fi
[[ -x $folder/bin/pip ]] || python3 -m venv "$folder"
echo "fullwarp: installing Python packages into $folder" >&2
"$folder/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile --requirement "$requirements"
cp "$requirements" "$folder/requirements.txt"

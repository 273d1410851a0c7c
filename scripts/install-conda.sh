#!/usr/bin/env bash
# Usage: install-conda.sh FOLDER SPEC... Installs conda-forge's packages there, without conda and without root.
set -euo pipefail
folder=$1
scripts=$(dirname "$0")
installer=$(dirname "$folder")/installer

bash "$scripts/install-packages.sh" venv
bash "$scripts/make-venv.sh" "$installer" "$scripts/requirements-conda.txt"
"$installer/bin/python" "$scripts/install_conda_packages.py" "$@" || { rm -rf "$folder"; exit 1; }

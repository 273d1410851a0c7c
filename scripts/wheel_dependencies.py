"""Gives pyproject.toml the package's dependencies. Only the stable-ABI wheel of build-wheel.sh has one."""

import os


def dynamic_metadata(settings: object, project: object) -> dict[str, list[str]]:
    return {"dependencies": ["nanobind-backend>=1.0"] if os.environ.get("SKBUILD_WHEEL_PY_API") else []}

"""Ray's private names."""

import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest
import ray

from orchestrator.cluster import compat
from orchestrator.packages import PACKAGES, ROOT


@pytest.mark.parametrize("name", compat.NAMES)
def test_ray_still_has_the_private_name(name):
    try:
        resolve_name(name)
    except (ImportError, AttributeError):
        pytest.fail(f"Ray {ray.__version__} has dropped {name}. Mend orchestrator/cluster/compat.py.")


@pytest.mark.parametrize("option", compat.local_options(Path()))
def test_ray_init_still_takes_the_private_option(option):
    assert f'"{option}"' in inspect.getsource(ray.init), f"Ray {ray.__version__} has dropped {option}."


def test_no_other_module_uses_one():
    private = re.compile(r"\bray(\.\w+)*\._|from ray\S* import _|_temp_dir|_system_config")
    files = [file for package in PACKAGES for file in (ROOT / package).rglob("*.py")]
    assert [file.name for file in files if private.search(file.read_text())] == ["compat.py"]

"""Users' own agents and environments, named as `module:name`."""

import importlib
import importlib.machinery
import re
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from jaxrl_tab import checks

_files_beside_studies: dict[str, str] = {}  # The file of each top-level module that was found beside a study.


def names_a_module(name: str, taken: Collection[str]) -> bool:
    """Whether a name has the form `module:name`, and does not start with a built-in one."""
    return bool(re.fullmatch(r"\w[\w.]*:[A-Za-z_]\w*", name)) and name.split(":")[0] not in taken


def find(kind: str, name: str, folder: Path, is_wanted: Callable[[Any], bool]) -> Any:
    """What `module:name` stands for. The module is installed, or lies in `folder`."""
    module_name, member = name.split(":")
    package, directory = module_name.partition(".")[0], str(folder.resolve())
    importlib.invalidate_caches()
    local_file = getattr(importlib.machinery.PathFinder.find_spec(package, [directory]), "origin", None)
    if local_file and _files_beside_studies.get(package, local_file) != local_file:
        # Another study's module of the same name is loaded, and Python would hand that out again.
        for loaded in [key for key in sys.modules if key.partition(".")[0] == package]:
            del sys.modules[loaded]
    sys.path.append(directory)
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise ValueError(f"cannot import {module_name} for the {kind} {member}: {error}") from None
    finally:
        sys.path.remove(directory)
    found = {key: value for key, value in vars(module).items() if is_wanted(value)}
    if local_file and getattr(sys.modules[package], "__file__", None) == local_file:
        _files_beside_studies[package] = local_file
    elif local_file and member not in found:
        raise ValueError(
            f"{name}: Python already has a module named {package}, which hides {local_file}; rename the file"
        )
    checks.choice(f"{kind} in {module_name}", member, found)
    return found[member]

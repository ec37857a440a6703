"""An opponent that the user supplies."""

import importlib.util
import sys
from pathlib import Path
from typing import Any


def load_baseline(path: str | Path) -> Any:
    """Another file's `ucrl2(p, r, seeds, steps)`."""
    sys.path.append(str(Path(path).parent))  # It may import its neighbours.
    spec: Any = importlib.util.spec_from_file_location("baseline", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.ucrl2

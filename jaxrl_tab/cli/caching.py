"""Keep compiled programs between commands."""

import contextlib
import os

import jax
import platformdirs

_MAX_BYTES = 2**29


def keep_compilations() -> None:
    """Turn on JAX's persistent cache in the user's cache folder, unless the user has configured it."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        with contextlib.suppress(OSError):  # Without a writable home, commands just compile each time.
            folder = platformdirs.user_cache_dir("jaxrl_tab", ensure_exists=True)
            if os.access(folder, os.W_OK):
                jax.config.update("jax_compilation_cache_dir", folder)
                jax.config.update("jax_compilation_cache_max_size", _MAX_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

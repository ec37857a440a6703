"""Computing in 64 bits for a caller who works in 32.

`jax.enable_x64` alone is not enough under the caller's `jit` or `vmap`: JAX finishes that work after the context has
closed, and then truncates the types. So the computation is wrapped in one primitive, with 32-bit inputs and outputs,
that opens the context again whenever JAX looks inside it.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jaxtyping import PyTree

from jaxrl_tab import checks

_WIDE = {np.dtype(np.float32): np.dtype(np.float64), np.dtype(np.int32): np.dtype(np.int64)}
_NARROW = {wide: narrow for narrow, wide in _WIDE.items()}


def is_float64() -> bool:
    """Whether JAX's x64 is on."""
    return jnp.result_type(float) == np.float64


def narrowed(tree: PyTree) -> PyTree:
    """A pytree of arrays with float32 and int32 in place of float64 and int64."""
    return jax.tree.map(lambda leaf: leaf.astype(_NARROW[leaf.dtype]) if leaf.dtype in _NARROW else leaf, tree)


def with_float64(tree: PyTree) -> PyTree:
    """A pytree with every leaf an array, and float64 in place of float32. Concrete leaves stay on the host."""

    def convert(leaf: Any) -> Any:
        array = leaf if checks.is_traced(leaf) else np.asarray(leaf)
        return array.astype(np.float64) if jnp.issubdtype(array.dtype, jnp.floating) else array

    return jax.tree.map(convert, tree)


def in_float64(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)` with x64 on, and its result in the caller's precision. Not differentiable.

    Concrete arguments keep all their digits. `function` should be jitted, and close over no array.
    """
    leaves, structure = jax.tree.flatten(arguments)
    leaves = [lax.stop_gradient(leaf) if checks.is_traced(leaf) else np.asarray(leaf).view() for leaf in leaves]
    if is_float64():
        return function(*jax.tree.unflatten(structure, leaves))
    # A 64-bit number crosses the caller's 32-bit code as two words.
    wide_types = [leaf.dtype if leaf.dtype in _NARROW else None for leaf in leaves]
    words = [
        leaf if dtype is None else leaf.ravel().view(np.uint32).reshape(*leaf.shape, 2)
        for leaf, dtype in zip(leaves, wide_types, strict=True)
    ]

    def compute(words: list[Any]) -> Any:
        pairs = zip(words, wide_types, strict=True)
        whole = [leaf if dtype is None else lax.bitcast_convert_type(leaf, dtype) for leaf, dtype in pairs]
        return narrowed(function(*jax.tree.unflatten(structure, whole)))

    if checks.is_traced(leaves) or checks.is_traced(jnp.zeros(()) + 0):  # The second sees an enclosing `jit`.
        return _sealed(compute, words)
    with jax.enable_x64(True):
        return jax.tree.map(jnp.asarray, narrowed(jax.device_get(function(*jax.tree.unflatten(structure, leaves)))))


def _sealed(compute: Callable[[list[Any]], Any], inputs: list[Any]) -> Any:
    """`compute(inputs)` as one primitive."""

    @custom_vmap
    def call(inputs: list[Any]) -> Any:
        with jax.enable_x64(True):
            traced, shapes = jax.make_jaxpr(compute, return_shape=True)(inputs)
        return jax.tree.unflatten(jax.tree.structure(shapes), _float64_call.bind(*inputs, traced=traced))

    @call.def_vmap
    def batched_call(size: int, batched: list[list[bool]], inputs: list[Any]) -> tuple[Any, Any]:
        axes = [0 if mapped else None for mapped in batched[0]]
        outputs = _sealed(jax.vmap(compute, (axes,), axis_size=size), inputs)
        return outputs, jax.tree.map(lambda _: True, outputs)

    return call(inputs)


def _evaluate(*inputs: Any, traced: Any) -> Any:
    with jax.enable_x64(True):
        return jax.core.eval_jaxpr(traced.jaxpr, traced.consts, *inputs)


def _lower(context: Any, *inputs: Any, traced: Any) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(_evaluate)(context, *inputs, traced=traced)


_float64_call = Primitive("float64_call")
_float64_call.multiple_results = True
# JAX 0.12 would otherwise expand the custom rules inside early, with x64 off. `_lower` expands them with it on.
_float64_call.is_high = lambda *inputs, traced: False  # type: ignore[method-assign]
_float64_call.def_impl(_evaluate)
_float64_call.def_abstract_eval(lambda *inputs, traced: traced.out_avals)
mlir.register_lowering(_float64_call, _lower)

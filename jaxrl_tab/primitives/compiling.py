"""How loops are compiled.

On a CPU, XLA runs a loop body one operation at a time, which costs more than our tiny operations do. It can
instead emit a whole call as one native function, but on its own does so only for very small bodies.
`as_one_kernel` asks for that whenever the back end allows it and the code is fit for it.

On an accelerator loops are left alone, but a batch advances in lockstep. `in_any_member` and `has_quorum` let its
members decide together whether a loop goes on or a branch is taken.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from jaxrl_tab.primitives import backends
from jaxrl_tab.primitives.backends import Backend

T = TypeVar("T")

# XLA hands larger floating-point reductions to a library that a native function cannot call.
LARGEST_REDUCTION = 4095
_TURNS_UNROLLED = 4  # On an accelerator. More would launch fewer kernels, but take longer to compile.
_QUORUM = 3  # One member in so many. Runs wait for three things only, so one of them always has a quorum.
_REDUCTIONS = ("reduce", "cum", "argm")
_SAFE_PRIMITIVES = frozenset(
    """abs add add_any and bitcast_convert_type broadcast_in_dim ceil clamp closed_call clz concatenate cond
    convert_element_type copy cos custom_jvp_call custom_vmap_call div dynamic_slice dynamic_update_slice eq
    erf erf_inv exp exp2 expm1 floor gather ge gt integer_pow iota is_finite jit le log log1p logistic lt max
    min mul ne neg nextafter not optimization_barrier or pad pow random_bits random_fold_in random_seed
    random_split random_unwrap random_wrap rem reshape rev round rsqrt scan select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin slice split sqrt square squeeze stack stop_gradient
    sub tanh tile transpose unstack while xla_metadata_value xor""".split()  # noqa: SIM905
)


@contextlib.contextmanager
def on_host(*, float64: bool) -> Iterator[None]:
    """Compute on the host's CPU, in a stated precision."""
    try:
        device = jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS has ruled the CPU out.
        device = None
    with jax.enable_x64(float64), jax.default_device(device):
        yield


def optimization_level() -> int:
    """How hard XLA is to optimise a run for a CPU, unless the user has asked JAX to compile quickly.

    Level 2 runs as fast as the default of 3, and compiles in a tenth less time. Level 1 would save as much again, but
    there LLVM aborts the process on some programs.
    """
    return 0 if jax.config.values["jax_disable_most_optimizations"] else 2


def as_one_kernel(compute: Callable[[], T]) -> T:
    """Return `compute()`, compiled as one native function on a CPU if all its operations allow it.

    Under `vmap` on a CPU the batch is worked through in turn, so that no member waits for the slowest.
    Must be called under `jit`. Not differentiable.
    """
    backend = backends.current()
    if not backend.is_cpu:
        return compute()
    traced, shapes = jax.make_jaxpr(compute, return_shape=True)()
    names, results = [*traced.jaxpr.constvars, *traced.jaxpr.invars], traced.jaxpr.outvars
    native = backend is Backend.NATIVE_CPU and _is_native(traced.jaxpr) and all(jnp.size(x) for x in traced.consts)

    @jax.jit
    def kernel(inputs: list[Array]) -> tuple[list[Array], Array]:
        # JAX 0.10 aborts on a native function with an unused input, so one extra output reads them all.
        unread = [x for x, name in zip(inputs, names, strict=True) if not any(name is out for out in results)]
        witness = functools.reduce(jnp.not_equal, [_first_entry(x) != 0 for x in unread], jnp.bool(False))
        # The barrier keeps JAX from passing an input straight through, which would mark its producer.
        return lax.optimization_barrier((jax.core.eval_jaxpr(traced.jaxpr, inputs), witness))

    @custom_vmap
    def call(inputs: list[Array]) -> list[Array]:
        if not native:
            return jax.core.eval_jaxpr(traced.jaxpr, inputs)
        # Without the first barrier, XLA would move constants into the kernel and leave their inputs unused.
        marked = set_xla_metadata(
            kernel(lax.optimization_barrier(inputs)), xla_cpu_small_call="true", inlineable="false"
        )
        return lax.optimization_barrier(marked)[0]

    @call.def_vmap
    def in_turn(size: int, batched: list[list[bool]], inputs: list[Array]) -> tuple[list[Array], list[bool]]:
        def member(i: Array) -> list[Array]:
            own = [
                lax.dynamic_index_in_dim(x, i, keepdims=False, allow_negative_indices=False) if mapped else x
                for x, mapped in zip(inputs, batched[0], strict=True)
            ]
            return jax.core.eval_jaxpr(traced.jaxpr, own)

        if size == 1:  # Without the loop, a large member is not copied in and out.
            outputs = [
                x[None] for x in call([x[0] if mapped else x for x, mapped in zip(inputs, batched[0], strict=True)])
            ]
        else:
            with backend.in_force():  # JAX may call this rule long after the run's own context has closed.
                outputs = as_one_kernel(lambda: lax.map(member, jnp.arange(size)))
        return outputs, [True] * len(outputs)

    return jax.tree.unflatten(jax.tree.structure(shapes), call(list(traced.consts)))


def materialized(values: T) -> T:
    """The values, computed once and now.

    XLA would otherwise compute them again in each reader, perhaps after a table that they came from has been
    overwritten, and so have to copy that table.
    """
    return as_one_kernel(lambda: values)


def while_loop(proceed: Callable[[T], Any], body: Callable[[T], T], start: T) -> T:
    """`lax.while_loop`, as one kernel where possible."""
    return as_one_kernel(lambda: lax.while_loop(proceed, body, start))


def scan(body: Callable[[T, Any], tuple[T, Any]], start: T, xs: Any, **options: Any) -> tuple[T, Any]:
    """`lax.scan`, as one kernel where possible. An accelerator takes several turns in each launch of the body."""
    unroll = 1 if backends.current().is_cpu else _TURNS_UNROLLED
    return as_one_kernel(lambda: lax.scan(body, start, xs, unroll=unroll, **options))


def when(condition: Array, change: Callable[[T], T], value: T) -> T:
    """Return `change(value)` if the condition holds, and `value` otherwise.

    A batch on an accelerator skips the work if none of its members needs it.
    """
    if backends.current().is_cpu:
        return lax.cond(condition, change, lambda old: old, value)
    return lax.cond(in_any_member(condition), lambda old: select(condition, change(old), old), lambda old: old, value)


class _Attempt(NamedTuple, Generic[T]):
    number: Array
    result: T


def with_second_try(attempt: Callable[[Array], T], has_succeeded: Callable[[T], Any]) -> T:
    """`attempt(True)`, or `attempt(False)` if that fails. Both share one trace and one piece of compiled code."""
    attempt = jax.jit(attempt)
    shapes = jax.eval_shape(attempt, jnp.bool(True))
    blank = jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), shapes)

    def is_due(last: _Attempt[T]) -> Array:
        return (last.number == 0) | ((last.number == 1) & ~has_succeeded(last.result))

    def try_once(last: _Attempt[T]) -> _Attempt[T]:
        return _Attempt(last.number + 1, attempt(last.number == 0))

    return lax.while_loop(is_due, try_once, _Attempt(jnp.int32(0), blank)).result


def select(condition: Array, yes: T, no: T) -> T:
    """`jnp.where` over two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


def in_any_member(condition: Array) -> Array:
    """Under `vmap` on an accelerator, whether the condition holds anywhere in the batch.

    A loop on this predicate need not select over its carry at every turn, but its body must leave finished
    members unchanged. On a CPU the members take turns, and this is the condition itself.
    """
    return condition if backends.current().is_cpu else _batch_total(condition.astype(jnp.int32)) > 0


def has_quorum(is_waiting: Array, is_active: Array) -> Array:
    """Whether this member is waiting, and with it enough of the batch's active members to be served."""
    if backends.current().is_cpu:
        return is_waiting
    waiting, active = _batch_total(jnp.stack([is_waiting, is_active]).astype(jnp.int32))
    return is_waiting & (_QUORUM * waiting >= active)


@custom_vmap
def _batch_total(count: Array) -> Array:
    return count


@_batch_total.def_vmap
def _batch_total_batched(size: int, batched: list[bool], counts: Array) -> tuple[Array, bool]:
    return _batch_total(counts.sum(0, dtype=counts.dtype)), False


def _first_entry(value: Any) -> Array:
    array = jnp.asarray(value)
    array = jax.random.key_data(array) if jnp.issubdtype(array.dtype, jax.dtypes.prng_key) else array
    return array[(0,) * array.ndim]


def _is_native(jaxpr: Jaxpr) -> bool:
    return all(
        _is_native_operation(equation)
        and all(_is_native(getattr(inner, "jaxpr", inner)) for inner in jaxprs_in_params(equation.params))
        for equation in jaxpr.eqns
    )


def _is_native_operation(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    operands: list[Any] = [variable.aval for variable in equation.invars]
    if name.startswith("scatter"):
        return operands[1].ndim == 1  # A single index, which XLA turns into a plain write.
    if name.startswith(_REDUCTIONS):
        return operands[0].size <= LARGEST_REDUCTION or not jnp.issubdtype(operands[0].dtype, jnp.floating)
    return name in _SAFE_PRIMITIVES

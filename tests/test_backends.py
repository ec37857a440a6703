"""Native loops rest on an undocumented attribute of XLA, so they have a switch, and all must work without them."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_tab as jt
from jaxrl_tab.primitives import backends, compiling
from jaxrl_tab.primitives.backends import NATIVE_LOOPS_SWITCH, Backend
from tests import counting

pytestmark = pytest.mark.usefixtures("on_cpu")
only_if_native = pytest.mark.skipif(
    Backend.for_platform("cpu") is not Backend.NATIVE_CPU, reason="native loops are off, or this JAX is untested"
)
ATTRIBUTE = "xla_cpu_small_call"


@pytest.mark.parametrize(
    ("version", "switch", "expected"),
    [
        ((0, 10, 2), "", "native-cpu"),
        ((0, 12, 9), "", "native-cpu"),
        ((0, 13, 0), "", "plain-cpu"),
        ((1, 0, 0), "", "plain-cpu"),
        ((0, 13, 0), "on", "native-cpu"),
        ((0, 10, 2), "off", "plain-cpu"),
    ],
)
def test_an_untested_jax_goes_without_native_loops_unless_asked(version, switch, expected, monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", version)
    monkeypatch.setenv(NATIVE_LOOPS_SWITCH, switch)
    assert backends.current() == expected and Backend.for_platform("gpu") == "accelerator"


def test_a_mistyped_switch_is_refused(monkeypatch):
    monkeypatch.setenv(NATIVE_LOOPS_SWITCH, "of")
    with pytest.raises(ValueError, match=f"{NATIVE_LOOPS_SWITCH} 'of' .did you mean 'off'"):
        backends.current()


@only_if_native
@pytest.mark.parametrize(
    ("body", "is_native"),
    [
        (lambda x: x + x[:8].sum(), True),
        (lambda x: x.at[3].add(1), True),
        (lambda x: x + x.sum(), False),
        (jnp.sort, False),
        (lambda x: x.at[jnp.array([1, 1, 2])].add(1), False),
    ],
)
def test_a_loop_becomes_one_kernel_only_if_it_can(body, is_native):
    def loop(x, unused):
        return lax.fori_loop(0, 2, lambda _, carry: (body(carry[0]), carry[1]), (x, unused))[0]

    fused = jax.jit(lambda x: compiling.as_one_kernel(lambda: loop(x, jnp.int32(1))))
    x = jnp.linspace(1, 0, 5000)
    assert (ATTRIBUTE in fused.lower(x).as_text()) == is_native
    assert_allclose(jax.vmap(fused)(jnp.stack([x, 2 * x])), [loop(x, 0), loop(2 * x, 0)], rtol=1e-5)


@only_if_native
def test_the_compiled_program_is_one_kernel_unless_the_switch_is_off(monkeypatch):
    """It is XLA that must honour the attribute, so this reads the compiled program, and counts what it launches."""

    def loop(x):
        for _ in range(12):
            x = lax.fori_loop(0, 3, lambda i, x: jnp.roll(x, 1).at[i].add(x[:8].sum()), x / 2)
        return x

    def compiled(switch):
        monkeypatch.setenv(NATIVE_LOOPS_SWITCH, switch)
        return jax.jit(lambda x: compiling.as_one_kernel(lambda: loop(x))).lower(x).compile()

    x = jnp.linspace(1, 0, 5000)
    native, plain = compiled("on"), compiled("off")
    assert 'inlineable="false"' in native.as_text() and 'inlineable="false"' not in plain.as_text()
    assert 0 < counting.launches(lambda: native(x)) <= 3 and counting.launches(lambda: plain(x)) >= 12
    assert_allclose(native(x), plain(x), rtol=1e-5)


@only_if_native
@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.parametrize(
    ("agent", "length"),
    [
        (jt.agents.UCRL2(), {"steps": 10**7}),
        (jt.agents.OptimisticQLearning(), {"steps": 300}),
        (jt.agents.RMaxE(m=5), {"horizon": 3, "episodes": 300}),
    ],
)
@pytest.mark.thorough
def test_each_loop_plays_the_same_run_without_native_loops(agent, length, monkeypatch):
    def counts(switch):
        monkeypatch.setenv(NATIVE_LOOPS_SWITCH, switch)
        return jt.simulate(agent, jt.envs.riverswim(3), jax.random.key(0), checkpoints=1, **length).counts

    assert_array_equal(counts("off"), counts("on"))

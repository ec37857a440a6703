"""Each replacement for an operation of `jax.numpy` gives NumPy's answer, at the sizes of all its methods."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxrl_tab.primitives import arrays
from jaxrl_tab.primitives.backends import Backend

pytestmark = pytest.mark.usefixtures("quick_compilation", "float64")


@pytest.mark.parametrize("backend", [Backend.for_platform("cpu"), Backend.ACCELERATOR])
@pytest.mark.parametrize("size", [1, 16, 41, 300])
def test_the_replacements_agree_with_numpy(size, backend):
    rng = np.random.default_rng(size)
    table, places = rng.normal(size=(size, 15)), rng.integers(size, size=2 * size, dtype=np.int32)
    tied = rng.integers(1 + size // 2, size=size).astype(float)
    is_top, order, last = tied == tied.max(), np.argsort(tied, kind="stable"), np.arange(size) == size - 1
    expected = {
        "fold": table.max(0),
        "fold, adding": table.sum(0),
        "sum_of_terms": tied @ table,
        "sum_all": table.sum(),
        "extremes": (tied.min(), tied.max()),
        "running_sum": table.cumsum(0),
        "argmax": tied.argmax(),
        "first, of none": size,
        "nth_true": np.flatnonzero(is_top)[int(0.7 * is_top.sum())],
        "argsort": order,
        "ranks": np.argsort(order),
        "pick": table[np.arange(size), places[:size] % 15],
        "put": np.where(last[:, None], 7, table),
        "add_at": tied + 7 * last,
        "scatter_add": tied + np.bincount(places, places / 2, size),
    }

    def compute(table, tied, places):
        return {
            "fold": arrays.fold(jnp.maximum, table),
            "fold, adding": arrays.fold(jnp.add, table),
            "sum_of_terms": arrays.sum_of_terms(jnp.multiply, table, tied[:, None]),
            "sum_all": arrays.sum_all(table),
            "extremes": arrays.extremes(tied),
            "running_sum": arrays.running_sum(table),
            "argmax": arrays.argmax(tied),
            "first, of none": arrays.first(tied < 0),
            "nth_true": arrays.nth_true(tied == tied.max(), 0.7),
            "argsort": arrays.argsort(tied),
            "ranks": arrays.ranks(tied),
            "pick": arrays.pick(table, places[:size] % 15),
            "put": arrays.put(table, (size - 1,), 7),
            "add_at": arrays.add_at(tied, jnp.int32(size - 1), 7),
            "scatter_add": arrays.scatter_add(tied, places, places / 2),
        }

    with backend.in_force():
        found = jax.jit(compute)(table, tied, places)
    for name, value in expected.items():
        assert_allclose(found[name], value, atol=1e-11, err_msg=name)

"""What keeps a model's fields in step with each other when some of them are replaced."""

import dataclasses
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.mdp import building, labels, storage
from jaxrl_tab.mdp.storage import LongRows

if TYPE_CHECKING:
    from jaxrl_tab.mdp.model import MDP

Model = TypeVar("Model", bound="MDP")
ARRAYS = ("next_states", "probabilities", "rewards", "allowed", "initial", "reward_range")
_LEAVES = (*ARRAYS, "reward_std", "long_rows")
_BEAR_ON_RANGE = {"probabilities", "rewards", "allowed", "reward_range", "long_rows"}
_AXES = {"probabilities": "sas", "rewards": "sa", "allowed": "sa"}


def replaced(old: Model, fields: dict[str, Any]) -> Model:
    """The model for `MDP.replace`."""
    if old.long_rows is not None and "long_rows" not in fields:
        _refuse_tables_of_outcomes(old, fields)
    new = _with_shapes_checked(old.replace_unchecked(**fields), fields)
    if checks.is_traced(new):
        if not _BEAR_ON_RANGE.isdisjoint(fields):
            tables = new.reward_range, new.probabilities, new.rewards, new.allowed, new.long_rows
            return new.replace_unchecked(reward_range=building.traced_range(*tables))
        return new
    if fields.keys().isdisjoint(_LEAVES):
        return new
    was_concrete = not checks.is_traced(old)
    if was_concrete and "allowed" in fields and fields.keys().isdisjoint({"probabilities", "next_states"}):
        _refuse_placeholders(old, np.asarray(new.allowed))
    new = _with_values_checked(new, fields)
    if _BEAR_ON_RANGE.isdisjoint(fields):
        return new
    least, most = _reward_hull(new)
    is_stale = not building.holds(np.asarray(new.reward_range), least, most).all()
    # The default range follows the rewards. Nothing says what should become of one that was chosen.
    if is_stale and ("reward_range" in fields or (was_concrete and not _has_default_range(old))):
        raise ValueError(
            f"the rewards run from {least.min():g} to {most.max():g}, outside the stated reward_range "
            f"{np.asarray(new.reward_range).tolist()}; give replace a reward_range that holds them"
        )
    return with_range_fitted(new)


def validated(model: Model) -> Model:
    """The model for `MDP.validated`."""
    model = _with_shapes_checked(model, [field.name for field in dataclasses.fields(model)])
    if checks.is_traced(model):
        return replaced(model, {"reward_range": model.reward_range})
    return with_range_fitted(_with_values_checked(model, _LEAVES))


def with_range_fitted(model: Model) -> Model:
    """A concrete model whose reward range, if it does not hold the rewards, is the default one for them."""
    fitted = building.fitted_range(np.asarray(model.reward_range, np.float64), *_reward_hull(model))
    return model if np.array_equal(fitted, model.reward_range) else model.replace_unchecked(reward_range=fitted)


def _reward_hull(model: "MDP") -> tuple[np.ndarray, np.ndarray]:
    tables = jax.tree.map(np.asarray, (model.probabilities, model.rewards, model.allowed, model.long_rows))
    least, most = building.reward_hull(*tables)
    return np.asarray(least, np.float64), np.asarray(most, np.float64)


def _has_default_range(model: "MDP") -> bool:
    default = np.stack(building.default_range(*_reward_hull(model)), -1)
    return np.allclose(model.reward_range, default, building.ROUNDING, 0)


def _with_shapes_checked(model: Model, given: Collection[str]) -> Model:
    """Read the given fields as the constructors would, and check that all fields fit together."""
    checks.choice("reward_noise", model.reward_noise, building.REWARD_NOISES)
    if not isinstance(model.is_cost, bool):
        raise ValueError(f"is_cost must be True or False, not {model.is_cost!r}")
    axes = labels.Axes(model.state_names, model.action_names)
    axes.fix_order()
    fields = {name: getattr(model, name) for name in ARRAYS}
    for name in ARRAYS:
        if name in given and name != "initial" and not (name == "next_states" and fields[name] is None):
            fields[name] = _array(name, axes.align(name, fields[name], _AXES.get(name, "")))

    shape = fields["probabilities"].shape
    if len(shape) < 3 or 0 in shape or (fields["next_states"] is None and shape[-1] != shape[-3]):
        raise ValueError(f"probabilities cannot have shape {shape}: it is (S, A, K), and K = S in a dense model")
    if fields["next_states"] is not None and fields["next_states"].shape != shape:
        raise ValueError(
            f"probabilities has shape {shape}, but next_states has {fields['next_states'].shape}; "
            "for (S, A, S) probabilities, give next_states=None too, or use MDP.from_arrays"
        )
    *batch, n_states, n_actions, _ = shape
    if fields["rewards"].shape == shape[:-1]:
        fields["rewards"] = fields["rewards"][..., None]
    checks.shape("rewards", fields["rewards"], shape, (*shape[:-1], 1), shape[:-1])
    checks.shape("allowed", fields["allowed"], shape[:-1])
    checks.shape("reward_range", fields["reward_range"], (*batch, 2))
    for name, size in ("state_names", n_states), ("action_names", n_actions):
        names = getattr(model, name)
        fields[name] = labels.names(name, names, size) if name in given or len(names or ()) != size else names

    initial = fields["initial"]
    if "initial" in given and not (isinstance(initial, np.ndarray | jax.Array) and initial.shape == shape[:-2]):
        initial = building.start_distribution(initial, n_states, fields["state_names"])
        initial = initial.__array_namespace__().broadcast_to(initial, shape[:-2])
    checks.shape("initial", initial, shape[:-2])
    fields["initial"] = _array("initial", initial)
    fields["reward_std"] = _reward_std(model, "reward_std" in given, tuple(batch))
    if model.long_rows is not None:
        fields["long_rows"] = _long_rows(model.long_rows, fields["next_states"], tuple(batch))
    return model.replace_unchecked(**fields)


def _reward_std(model: "MDP", is_given: bool, batch: tuple[int, ...]) -> Any:
    """The deviation of each model of a stack. Unless it is given, it comes and goes with Gaussian noise."""
    is_gaussian, std = model.reward_noise == "gaussian", model.reward_std
    if not (is_gaussian or is_given):
        return None
    if is_gaussian and isinstance(std, np.ndarray | jax.Array) and std.shape == batch:
        checks.number("reward_std", std, 0, checks.MAX_REWARD)
        return _array("reward_std", std)
    std = building.deviation(model.reward_noise, std)
    return None if std is None else std.__array_namespace__().broadcast_to(std, batch)


def _long_rows(long: Any, next_states: Any, batch: tuple[int, ...]) -> LongRows:
    if not isinstance(long, LongRows):
        raise ValueError(f"long_rows must be a LongRows or None, not {type(long).__name__}")
    if next_states is None or next_states.shape[-1] < storage.LEAST_WIDTH_BESIDE_LONG_ROWS:
        raise ValueError("a model with long rows needs next_states, with at least 2 outcomes for each pair")
    long = LongRows(*map(_array, LongRows._fields, long))
    shape = long.probabilities.shape
    if len(shape) != len(batch) + 2 or shape[:-2] != batch or 0 in shape:
        raise ValueError(f"long_rows.probabilities cannot have shape {shape}: it has one row for each long pair")
    checks.shape("long_rows.pairs", long.pairs, shape[:-1])
    checks.shape("long_rows.next_states", long.next_states, shape)
    checks.shape("long_rows.rewards", long.rewards, shape)
    return long


def _array(name: str, value: Any) -> Any:
    """A field as an array of its own kind: 32-bit integers, booleans or floats."""
    if not isinstance(value, np.ndarray | jax.Array):
        value = building.numbers(name, value, checks.namespace(value))
    if name in ("next_states", "pairs") and value.dtype != np.int32:
        value = value if checks.is_traced(value) else building.indices(name, value, checks.MAX_TABLE_ENTRIES)
        return value.astype(np.int32)
    if name == "allowed" and value.dtype != bool:
        return building.booleans(name, value)
    return value if name in ("next_states", "pairs", "allowed") or value.dtype.kind == "f" else value.astype(float)


def _with_values_checked(model: Model, given: Collection[str]) -> Model:
    allowed, fields = np.asarray(model.allowed), {}
    if "next_states" in given and model.next_states is not None:
        checks.number("next_states", model.next_states, 0, model.n_states - 1)
    if not allowed.any(-1).all():
        raise ValueError(f"allowed{np.argwhere(~allowed.any(-1))[0].tolist()} leaves its state no action")
    for name in "rewards", "reward_range":
        if name in given:
            checks.number(name, getattr(model, name), -checks.MAX_REWARD, checks.MAX_REWARD)
    if not (np.diff(model.reward_range) > 0).all():
        raise ValueError(f"reward_range must run from low to high, not {np.asarray(model.reward_range).tolist()}")
    if any(name in given for name in ("probabilities", "allowed", "long_rows")):
        if model.long_rows is not None:
            fields["long_rows"] = _long_values_checked(model, model.long_rows)
            allowed = storage.with_pairs(allowed, model.long_rows.pairs, False)  # Their ordinary rows are empty.
        fields["probabilities"] = _distributions("probabilities", model.probabilities, allowed)
    if "initial" in given:
        fields["initial"] = _distributions("initial", model.initial, True)
    return model.replace_unchecked(**fields)


def _long_values_checked(model: "MDP", long: LongRows) -> LongRows:
    checks.number("long_rows.pairs", long.pairs, 0, model.n_states * model.n_actions - 1)
    checks.number("long_rows.next_states", long.next_states, 0, model.n_states - 1)
    checks.number("long_rows.rewards", long.rewards, -checks.MAX_REWARD, checks.MAX_REWARD)
    if (np.diff(np.sort(long.pairs)) == 0).any():
        raise ValueError("long_rows.pairs lists a pair twice; put all its outcomes in one row")
    has_both = storage.at_pairs(np.any(np.asarray(model.probabilities), -1), long.pairs)
    if has_both.any():
        state, action = divmod(int(np.asarray(long.pairs)[has_both][0]), model.n_actions)
        raise ValueError(f"state {state}, action {action} has a long row, so its row of probabilities must be zero")
    allowed = storage.at_pairs(model.allowed, long.pairs)
    return long._replace(probabilities=_distributions("long_rows.probabilities", long.probabilities, allowed))


def _distributions(name: str, rows: Any, used: Any) -> Any:
    """Rows that sum to 1. If they do so to rounding already, they keep their bits."""
    checks.number(name, rows, 0)
    sums = np.where(used, np.asarray(rows).sum(-1, dtype=np.float64), 1)
    off = abs(sums - 1) > building.ROW_SUM_TOLERANCE
    if off.any():
        raise ValueError(f"{name}{np.argwhere(off)[0].tolist() or ''} sums to {sums[off][0]:.6g}, not 1")
    if (abs(sums - 1) <= rows.shape[-1] * np.finfo(rows.dtype).eps).all():
        return rows
    return (np.asarray(rows) / sums[..., None]).astype(rows.dtype)


def _refuse_tables_of_outcomes(old: "MDP", fields: dict[str, Any]) -> None:
    """New (S, A, K) tables would leave the long rows as they were, which is seldom meant."""
    for name, table in fields.items():
        is_reward_table = name == "rewards" and np.shape(table) == old.probabilities.shape
        if is_reward_table or name in ("next_states", "probabilities"):
            raise ValueError(
                f"this model keeps some outcomes in long_rows, which {name} does not cover; "
                "give replace long_rows too, or build the model with storage='sparse'"
            )


def _refuse_placeholders(old: "MDP", allowed: np.ndarray) -> None:
    """A pair that was never allowed holds a free loop in place of outcomes, which must not become a choice."""
    moves = np.asarray(old.successors) != np.arange(old.n_states)[:, None, None]
    has_outcomes = (moves & (np.asarray(old.probabilities) > 0)).any(-1) | (np.asarray(old.mean_rewards) != 0)
    if old.long_rows is not None:
        has_outcomes = storage.with_pairs(has_outcomes, old.long_rows.pairs, True)
    opened = allowed & ~np.asarray(old.allowed) & ~has_outcomes
    if opened.any():
        raise ValueError(
            f"allowed{np.argwhere(opened)[0].tolist()} opens a pair for which the model holds no outcomes; "
            "give replace its probabilities too, or build the model again"
        )

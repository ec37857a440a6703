"""What keeps a model's fields in step with each other when some of them are replaced."""

import dataclasses
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.mdp import building, conversions, labels, reward_ranges, starts, storage
from jaxrl_tab.mdp.conversions import AnyArray
from jaxrl_tab.mdp.storage import LongRows

if TYPE_CHECKING:
    from jaxrl_tab.mdp.model import MDP

SomeMDP = TypeVar("SomeMDP", bound="MDP")
_TABLES = ("next_states", "probabilities", "rewards", "allowed", "reward_range")
_LEAVES = (*_TABLES, "initial", "reward_std", "long_rows")
_AFFECT_REWARD_RANGE = {"probabilities", "rewards", "allowed", "reward_range", "long_rows"}
_AXES = {"probabilities": "sas", "rewards": "sa", "allowed": "sa"}  # For matching labelled arrays.


def replaced(old: SomeMDP, fields: dict[str, Any]) -> SomeMDP:
    """The model for `MDP.replace`. Only what the new fields can have broken is checked."""
    if old.long_rows is not None and "long_rows" not in fields:
        _refuse_tables_of_outcomes(old, fields)
    new = _with_shapes_checked(dataclasses.replace(old, **fields), fields)
    affects_range = not _AFFECT_REWARD_RANGE.isdisjoint(fields)
    if checks.is_traced(new):
        return _with_range_fitted(new) if affects_range else new
    if fields.keys().isdisjoint(_LEAVES):
        return new

    was_concrete = not checks.is_traced(old)
    if was_concrete and "allowed" in fields and fields.keys().isdisjoint({"probabilities", "next_states"}):
        _refuse_opening_empty_pairs(old, np.asarray(new.allowed))
    new = _with_values_checked(new, fields)
    if not affects_range:
        return new

    paid = _reward_extremes(new)
    has_left_range = not reward_ranges.holds(np.asarray(new.reward_range), paid).all()
    # The default range follows the rewards. Nothing says what should become of one that was chosen.
    if has_left_range and ("reward_range" in fields or (was_concrete and not _has_default_range(old))):
        raise ValueError(
            f"the rewards run from {paid.least.min():g} to {paid.greatest.max():g}, outside the stated reward_range "
            f"{np.asarray(new.reward_range).tolist()}; give replace a reward_range that holds them"
        )
    return _with_range_fitted(new)


def validated(model: SomeMDP) -> SomeMDP:
    """The model for `MDP.validated`."""
    model = _with_shapes_checked(model, [field.name for field in dataclasses.fields(model)])
    if checks.is_traced(model):
        return replaced(model, {"reward_range": model.reward_range})
    return _with_range_fitted(_with_values_checked(model, _LEAVES))


def _with_range_fitted(model: SomeMDP) -> SomeMDP:
    """The model, with the default reward range if its own does not hold its rewards."""
    if checks.is_traced(model):
        fitted = reward_ranges.fitted_when_traced(
            model.reward_range,
            probabilities=model.probabilities,
            rewards=model.rewards,
            allowed=model.allowed,
            long_rows=model.long_rows,
        )
        return model.replace_unchecked(reward_range=fitted)
    fitted = reward_ranges.fitted(np.asarray(model.reward_range, np.float64), _reward_extremes(model))
    return model if np.array_equal(fitted, model.reward_range) else model.replace_unchecked(reward_range=fitted)


def _reward_extremes(model: "MDP") -> reward_ranges.Extremes:
    tables = jax.tree.map(np.asarray, (model.probabilities, model.rewards, model.allowed, model.long_rows))
    least, greatest = reward_ranges.extremes(*tables)
    return reward_ranges.Extremes(np.asarray(least, np.float64), np.asarray(greatest, np.float64))


def _has_default_range(model: "MDP") -> bool:
    default = reward_ranges.default(_reward_extremes(model))
    return np.allclose(model.reward_range, default, rtol=reward_ranges.ROUNDING, atol=0)


def _with_shapes_checked(model: SomeMDP, given: Collection[str]) -> SomeMDP:
    """Read the given fields as the constructors would, and check that all fields fit together."""
    checks.choice("reward_noise", model.reward_noise, building.REWARD_NOISES)
    if not isinstance(model.is_cost, bool):
        raise ValueError(f"is_cost must be True or False, not {model.is_cost!r}")
    fields = _as_arrays(model, given)

    shape, next_states = fields["probabilities"].shape, fields["next_states"]
    if len(shape) < 3 or 0 in shape or (next_states is None and shape[-1] != shape[-3]):
        raise ValueError(f"probabilities cannot have shape {shape}: it is (S, A, K), and K = S in a dense model")
    if next_states is not None and next_states.shape != shape:
        raise ValueError(
            f"probabilities has shape {shape}, but next_states has {next_states.shape}; "
            "for (S, A, S) probabilities, give next_states=None too, or use MDP.from_arrays"
        )
    # One model has an empty `batch`. A stack has its leading axes there.
    batch, per_state, per_pair = shape[:-3], shape[:-2], shape[:-1]
    n_states, n_actions = per_pair[-2:]
    if fields["rewards"].shape == per_pair:
        fields["rewards"] = fields["rewards"][..., None]
    checks.shape("rewards", fields["rewards"], shape, (*per_pair, 1), per_pair)
    checks.shape("allowed", fields["allowed"], per_pair)
    checks.shape("reward_range", fields["reward_range"], (*batch, 2))

    for field, size in ("state_names", n_states), ("action_names", n_actions):
        names = getattr(model, field)
        needs_checking = field in given or len(names or ()) != size
        fields[field] = labels.names(field, names, size) if needs_checking else names

    initial: Any = model.initial
    if "initial" in given and not (isinstance(initial, AnyArray) and initial.shape == per_state):
        initial = starts.distribution(initial, n_states, fields["state_names"])
        initial = initial.__array_namespace__().broadcast_to(initial, per_state)
    checks.shape("initial", initial, per_state)
    fields["initial"] = _array("initial", initial)
    fields["reward_std"] = _reward_std(model, "reward_std" in given, batch)
    if model.long_rows is not None:
        fields["long_rows"] = _long_rows(model.long_rows, next_states, batch)
    return model.replace_unchecked(**fields)


def _as_arrays(model: "MDP", given: Collection[str]) -> dict[str, Any]:
    """The model's tables. Those that were given become arrays, in the model's order if they have labels."""
    axes = labels.Axes(model.state_names, model.action_names)
    axes.fix_order()
    tables = {name: getattr(model, name) for name in _TABLES}
    for name, table in tables.items():
        means_dense = name == "next_states" and table is None
        if name in given and not means_dense:
            tables[name] = _array(name, axes.align(name, table, _AXES.get(name, "")))
    return tables


def _reward_std(model: "MDP", is_given: bool, batch: tuple[int, ...]) -> AnyArray | None:
    """The `reward_std` of each model of a stack. Unless it is given, it comes and goes with Gaussian noise."""
    is_gaussian, std = model.reward_noise == "gaussian", model.reward_std
    if not (is_gaussian or is_given):
        return None
    if is_gaussian and isinstance(std, AnyArray) and std.shape == batch:
        checks.number("reward_std", std, 0, checks.MAX_REWARD)
        return _array("reward_std", std)
    shared = building.checked_reward_std(model.reward_noise, std)
    return None if shared is None else shared.__array_namespace__().broadcast_to(shared, batch)


def _long_rows(long: object, next_states: AnyArray | None, batch: tuple[int, ...]) -> LongRows:
    if not isinstance(long, LongRows):
        raise ValueError(f"long_rows must be a LongRows or None, not {type(long).__name__}")
    if next_states is None or next_states.shape[-1] < storage.LEAST_WIDTH_BESIDE_LONG_ROWS:
        raise ValueError("a model with long rows needs next_states, with at least 2 outcomes for each pair")
    long = LongRows._make(map(_array, LongRows._fields, long))
    shape = long.probabilities.shape
    if len(shape) != len(batch) + 2 or shape[:-2] != batch or 0 in shape:
        raise ValueError(f"long_rows.probabilities cannot have shape {shape}: it has one row for each long pair")
    checks.shape("long_rows.pairs", long.pairs, shape[:-1])
    checks.shape("long_rows.next_states", long.next_states, shape)
    checks.shape("long_rows.rewards", long.rewards, shape)
    return long


def _array(name: str, value: Any) -> AnyArray:
    """A field as an array of its own type: 32-bit integers, booleans or floats."""
    array = value if isinstance(value, AnyArray) else conversions.floats(name, value, checks.namespace(value))
    if name in ("next_states", "pairs"):
        if array.dtype == np.int32:
            return array
        if not checks.is_traced(array):
            array = conversions.indices(name, array, checks.MAX_TABLE_ENTRIES)
        return array.astype(np.int32)
    if name == "allowed":
        return array if array.dtype == bool else conversions.booleans(name, array)
    return array if array.dtype.kind == "f" else array.astype(float)


def _with_values_checked(model: SomeMDP, given: Collection[str]) -> SomeMDP:
    """Check the numbers in the given fields of a concrete model, and rescale its distributions."""
    allowed = np.asarray(model.allowed)
    fields: dict[str, Any] = {}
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
        fields["initial"] = _distributions("initial", model.initial, is_used=True)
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


def _distributions(name: str, rows: jax.Array, is_used: AnyArray | bool) -> Any:
    """Rows that sum to 1. If they do so to rounding already, they keep their bits."""
    checks.number(name, rows, 0)
    sums = np.where(is_used, np.asarray(rows).sum(-1, dtype=np.float64), 1)
    is_bad = abs(sums - 1) > storage.ROW_SUM_TOLERANCE
    if is_bad.any():
        place = np.argwhere(is_bad)[0].tolist() or ""
        raise ValueError(f"{name}{place} sums to {sums[is_bad][0]:.6g}, not 1")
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


def _refuse_opening_empty_pairs(old: "MDP", allowed: np.ndarray) -> None:
    """A pair that was never allowed stays put and pays 0 for want of outcomes. That must not become a choice."""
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

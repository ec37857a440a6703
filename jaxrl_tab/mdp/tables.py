"""From a table with one row for each outcome to a model. Files, data frames and records all come this way."""

import dataclasses
import itertools
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.mdp import building, labels, starts, typos
from jaxrl_tab.mdp.cells import BLANK, Names, Parsed, Table
from jaxrl_tab.mdp.storage import Outcomes

WILDCARD = "*"  # In other tools it stands for every state, so to read it as a name would change the model.
_MODELS_LISTED = 10  # In the error about a table that holds several.


class Built(NamedTuple):
    """The fields of an `MDP`, and the states that were made absorbing for want of rows."""

    fields: dict[str, Any]
    without_rows: list[str]


def build(table: Table, outcome: Hashable = None, **keywords: Any) -> Built:
    """The model in a table.

    The keywords are those of `building.Options`. Any that is not `None` overrides the table's optional columns.
    """
    given = {keyword: value for keyword, value in keywords.items() if value is not None}
    for keyword in given:  # On the command line they are whatever the user typed.
        checks.choice("keyword", keyword, [field.name for field in dataclasses.fields(building.Options)])
    parsed = _without_unused_reward_std(_one_model(table, outcome), given).parse()
    options = building.Options(**_stated_options(parsed) | given)

    # Names that the user has listed are meant as they are written.
    if options.state_names is None:
        _refuse_wildcards(parsed, "state", "next_state")
        _refuse_typos(parsed)
    if options.action_names is None:
        _refuse_wildcards(parsed, "action")
    names = parsed.names
    (state, next_state), state_names = _indexed("state", [names["state"], names["next_state"]], options.state_names)
    (action,), action_names = _indexed("action", [names["action"]], options.action_names)
    n_states, n_actions = len(state_names), len(action_names)
    checks.table("the model (states x actions)", n_states, n_actions)

    is_cost = "cost" in parsed.numbers
    rewards = 0 - parsed.numbers["cost"] if is_cost else parsed.numbers["reward"]  # Unlike negation, this leaves no -0.
    outcomes = Outcomes(state * n_actions + action, next_state, parsed.numbers["probability"], rewards)
    allowed = np.zeros((n_states, n_actions), bool)
    allowed[state, action] = True

    # A state without rows gets action 0, which stays put and pays nothing.
    without_rows = np.flatnonzero(~allowed.any(1))
    if len(without_rows):
        allowed[without_rows, 0] = True
        staying = Outcomes(
            pair=without_rows * n_actions,
            next_state=without_rows,
            probability=np.ones(len(without_rows)),
            reward=np.zeros(len(without_rows)),
        )
        outcomes = Outcomes(*map(np.append, outcomes, staying))

    initial = starts.distribution(options.initial, n_states, tuple(state_names), by_name=True)
    options = dataclasses.replace(options, initial=initial, state_names=state_names, action_names=action_names)
    fields = building.assemble(outcomes, allowed, options, is_cost=is_cost)
    return Built(fields, [state_names[index] for index in without_rows])


def _one_model(table: Table, outcome: Hashable) -> Table:
    """The rows of one model. CRAAM's format keeps several in a file, and calls each an "outcome"."""
    if "model" not in table.cells:
        if outcome is not None:
            raise ValueError("outcome was given, but there is no idoutcome column")
        return table
    codes, models = table.names("model")
    if outcome is None and len(models) <= 1:
        return table
    if outcome is None or str(outcome) not in models:
        listed = ", ".join(models[:_MODELS_LISTED]) + (", ..." if len(models) > _MODELS_LISTED else "")
        raise ValueError(
            f"it holds {len(models)} models (idoutcome {listed}); pick one with outcome={''.join(models[:1])}"
        )
    return table.select((codes == models.index(str(outcome))) | (codes == BLANK))


def _without_unused_reward_std(table: Table, given: dict[str, Any]) -> Table:
    """Without Gaussian noise, or beside the keyword, a `reward_std` column is one of the user's own, and is ignored."""
    stated = table.names("reward_noise").distinct if "reward_noise" in table.cells else []
    is_gaussian = given["reward_noise"] == "gaussian" if "reward_noise" in given else "gaussian" in stated
    if is_gaussian and "reward_std" not in given:
        return table
    return dataclasses.replace(
        table, cells={name: cells for name, cells in table.cells.items() if name != "reward_std"}
    )


def _stated_options(parsed: Parsed) -> dict[str, Any]:
    """What the optional columns say. Each repeats one value, for the whole model or for each state."""
    table, names, numbers = parsed

    def one_for_each(groups: np.ndarray, column: str) -> np.ndarray:
        """The entry of a column in each group of rows, within which it must not vary."""
        entries = names[column].codes if column in names else numbers[column]
        _, first_rows = np.unique(groups, return_index=True)
        differs = entries != entries[first_rows][groups]
        if differs.any():
            raise ValueError(f"{table.place(differs)}: the {column} differs from an earlier row's")
        return entries[first_rows]

    def one_for_all(column: str) -> np.generic:
        return one_for_each(np.zeros(len(table.row_numbers), int), column)[0]

    stated: dict[str, Any] = {}
    if "start_probability" in numbers:
        probabilities = one_for_each(names["state"].codes, "start_probability")
        stated["initial"] = dict(zip(names["state"].distinct, probabilities, strict=True))
    if "reward_noise" in names:
        stated["reward_noise"] = names["reward_noise"].distinct[one_for_all("reward_noise").item()]
    if "reward_std" in numbers:
        is_valid = numbers["reward_std"] >= 0
        if not is_valid.all():
            raise ValueError(f"{table.place(~is_valid)}: the reward_std must be a number that is not negative")
        stated["reward_std"] = one_for_all("reward_std")
    if ("reward_range_low" in numbers) != ("reward_range_high" in numbers):
        raise ValueError("reward_range_low and reward_range_high go together, but there is only one of them")
    if "reward_range_low" in numbers:
        stated["reward_range"] = [one_for_all("reward_range_low"), one_for_all("reward_range_high")]
    return stated


def _refuse_wildcards(parsed: Parsed, *columns: str) -> None:
    for column in columns:
        codes, distinct = parsed.names[column]
        if WILDCARD in distinct:
            place = parsed.table.place(codes == distinct.index(WILDCARD))
            raise ValueError(f"{place}: the {column} '*' is no wildcard here; write a row for each, or rename it")


def _refuse_typos(parsed: Parsed) -> None:
    states, next_states = parsed.names["state"], parsed.names["next_state"]
    typo = typos.find(with_rows=states.distinct, entered=next_states.distinct)
    if typo is None:
        return
    has_rows = typo.written in states.distinct
    codes, distinct = states if has_rows else next_states
    place = parsed.table.place(codes == distinct.index(typo.written))
    fault = "is never entered" if has_rows else "has no rows"
    remedy = f"a row from {typo.written!r} to itself" + (" with probability 0" if has_rows else "")
    raise ValueError(
        f"{place}: state {typo.written!r} {fault}, but {typo.meant!r} exists; "
        f"spell them alike or, if they are two states, add {remedy}"
    )


class _Indexed(NamedTuple):
    """Columns of names, as indices into one list of them all."""

    columns: list[np.ndarray]
    names: list[str]


def _indexed(kind: str, columns: list[Names], stated_order: Iterable[Hashable] | None) -> _Indexed:
    found = labels.in_order(itertools.chain(*(column.distinct for column in columns)))
    order = found if stated_order is None else list(stated_order)
    names = list(map(labels.text, order))
    index_of = {name: i for i, name in enumerate(names)}
    if not index_of.keys() >= set(found):
        # The user may have listed 1.0 for the id 1.
        index_of = {labels.id_text(label): i for i, label in enumerate(order)} | index_of
        for name in found:
            checks.choice(kind, name, index_of)
    indices = [np.fromiter(map(index_of.__getitem__, distinct), np.int64)[codes] for codes, distinct in columns]
    return _Indexed(indices, names)

"""The command `solve`."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_tab.cli import caching, output
from jaxrl_tab.experiments import specs
from jaxrl_tab.mdp import MDP, inputs
from jaxrl_tab.planning import evaluation, finite_horizon, hardness, solvers
from jaxrl_tab.primitives import compiling


def solve(
    env: str,
    discount: Any,
    horizon: Any,
    with_hardness: bool,
    as_json: bool,
    method: str,
    max_iterations: Any,
    plot: Path | None,
    overwrite: bool,
) -> bool:
    """Print the solution, and say whether all that was asked for converged."""
    output.check_figure(plot, overwrite)
    caching.keep_compilations()
    discount, horizon, max_iterations = map(specs.parse_value, (discount, horizon, max_iterations))
    if horizon is not None and (method != "auto" or max_iterations is not None):
        raise ValueError("a horizon is solved exactly, and takes neither --method nor --max-iterations")
    mdp = specs.build_environment(env)
    if mdp.probabilities.ndim != 3:
        raise ValueError(f"{env} is a family; solve takes one model, so leave out count")
    with compiling.on_host(float64=True):
        answer = _answer(mdp, discount, horizon, with_hardness, method=method, max_iterations=max_iterations)
    if as_json:
        print(json.dumps(_strict(answer), allow_nan=False))
    else:
        _print(answer)
    if plot is not None:
        output.save_figure(plot, lambda figure: _draw(figure.add_subplot(), mdp, answer))
    if not answer["converged"]:
        output.warn(["did not converge: trust the values only to the error bound, and no measure marked n/a"])
    return answer["converged"]


def _answer(mdp: MDP, discount: Any, horizon: Any, with_hardness: bool, **options: Any) -> dict[str, Any]:
    solution: Any
    if horizon is not None:
        criterion, solution = ("finite horizon", finite_horizon.solve_finite_horizon(mdp, horizon, discount=discount))
    elif discount is not None:
        criterion, solution = "discounted", solvers.solve_discounted(mdp, discount, **options)
    else:
        criterion, solution = "average reward", solvers.solve_average(mdp, **options)
    states, actions = (
        list(map(int, names)) if inputs.all_integers(names) else list(names) for names in (mdp.states, mdp.actions)
    )
    policy, worth = (np.array(actions, object)[np.asarray(solution.policy)], np.asarray(evaluation.worth(solution)))
    answer: dict[str, Any] = {"criterion": criterion, "discount": discount, "horizon": horizon, "states": states}
    answer["policy"] = (policy if horizon is None else policy[0]).tolist()
    if criterion == "average reward":
        answer |= {"gain": worth.tolist(), "bias": np.asarray(solution.bias).tolist()}
    else:
        answer |= {"values": worth.tolist()} | ({} if horizon is None else {"policy_by_step": policy.tolist()})
    answer |= {"from_start": float(mdp.initial @ worth), "error_bound": float(solution.error_bound)}
    measures = _hardness(mdp, discount, horizon, solution) if with_hardness else {}
    return answer | measures | {"converged": bool(solution.converged) and not np.isnan(list(measures.values())).any()}


def _hardness(mdp: MDP, discount: Any, horizon: Any, solution: Any) -> dict[str, Any]:
    gaps = np.asarray(hardness.action_gaps(mdp, discount=discount, horizon=horizon))
    real = gaps[~(gaps <= 100 * solution.error_bound)]  # Smaller gaps are ties.
    return {
        "communicating": bool(hardness.is_communicating(mdp)),
        "diameter": float(hardness.diameter(mdp)),
        "bias_span": float(hardness.bias_span(mdp)),
        "least_action_gap": float(real.min(initial=math.inf)),
    }


def _strict(value: Any) -> Any:
    """JSON has neither infinity nor NaN: the first becomes the string "inf", and the second null."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_strict, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def _print(answer: dict[str, Any]) -> None:
    names = [name for name in ("gain", "bias", "values") if name in answer]
    # Digits below the error bound are noise, and would show an exact 0 as 1e-13.
    bound = answer["error_bound"]
    places = -math.ceil(math.log10(bound)) if answer["converged"] and bound > 0 else 300
    columns = [[round(value, places) for value in answer[name]] for name in names]
    rows = zip(map(str, answer["states"]), *columns, map(str, answer["policy"]), strict=True)
    action = "action" if answer["horizon"] is None else "first action"
    output.print_table(["state", *(name.replace("values", "value") for name in names), action], rows, digits=10)
    from_start = output.number(round(answer["from_start"], places), 10)
    print(f"\n{answer['criterion']}, from the start: {from_start} (error at most {bound:.1e})")
    if "diameter" in answer:
        print(f"communicating: {'yes' if answer['communicating'] else 'no'}")
        for name in "diameter", "bias_span", "least_action_gap":
            print(f"{name.replace('_', ' ')}: {output.number(answer[name], 8)}")


def _draw(ax: Any, mdp: MDP, answer: dict[str, Any]) -> None:
    from jaxrl_tab.experiments.plots import models

    index = {name: i for i, name in enumerate(mdp.actions)}
    policy = [index[str(action)] for action in answer["policy"]]
    if models.cells(mdp):
        models.grid(mdp, answer.get("values") or answer["bias"], policy, ax)
    else:
        models.graph(mdp, policy, ax)

"""The command `solve`."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxrl_tab.cli import caching, output
from jaxrl_tab.experiments.describing import model_specs, specs
from jaxrl_tab.mdp import MDP, Staged, Switching, is_family, labels, require_single
from jaxrl_tab.planning import backups, evaluation, finite_horizon, hardness, solvers, total
from jaxrl_tab.planning.solutions import AverageSolution, DiscountedSolution, FiniteHorizonSolution, TotalSolution
from jaxrl_tab.primitives import compiling

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_RESOLUTION = 1e-8  # Relative to its own scale, a smaller number is taken for rounding.
_CLEAR_OF_NOISE = 100  # An action gap counts if it is so many times the solver's error.

Solution = AverageSolution | DiscountedSolution | FiniteHorizonSolution | TotalSolution
Answer = dict[str, Any]
"""What `--json` prints for one model."""


class Question(NamedTuple):
    """What the options ask of a model. The planners check the numbers."""

    discount: float | None
    """1 without a horizon asks for total reward, and `None` for average reward."""
    horizon: int | None
    is_total: bool
    with_hardness: bool
    method: str
    max_iterations: int | None

    @classmethod
    def checked(
        cls,
        *,
        discount: str | None,
        horizon: str | None,
        is_total: bool,
        with_hardness: bool,
        method: str,
        max_iterations: str | None,
    ) -> "Question":
        """From the options as they were typed."""
        factor, length, cap = map(specs.parse_value, (discount, horizon, max_iterations))
        if is_total and (length is not None or factor not in (None, 1)):
            raise ValueError("--total is undiscounted and runs until play ends, so it takes no --horizon or --discount")
        factor = 1 if is_total else factor
        if factor == 1 and length is None and method not in ("auto", "policy_iteration"):
            raise ValueError("total reward is solved by policy_iteration, and takes no other --method")
        return cls(
            discount=factor,
            horizon=length,
            is_total=is_total,
            with_hardness=with_hardness,
            method=method,
            max_iterations=cap,
        )


def solve(env: str, question: Question, *, as_json: bool, plot: Path | None, overwrite: bool) -> bool:
    """Print the solution, and say whether all that was asked for converged."""
    output.check_figure(plot, overwrite)
    caching.keep_compilations()
    model = model_specs.build_environment(env)
    if is_family(model):
        raise ValueError(f"{env} is a family; solve takes one model, so leave out count")
    if isinstance(model, Staged):
        if question.is_total or question.with_hardness:
            raise ValueError(f"{env} is staged and is solved over its own horizon, so leave out --total and --hardness")
        question = question._replace(horizon=finite_horizon.checked_horizon(model, question.horizon))
    if question.horizon is not None and (question.method != "auto" or question.max_iterations is not None):
        raise ValueError("a horizon is solved exactly, and takes neither --method nor --max-iterations")
    parts: list[Any] = list(model) if isinstance(model, Switching) else [model]  # Each is solved on its own.
    with compiling.on_host(float64=True):
        answers = [_answer(part, question) for part in parts]
    warnings = list(map(_warning, parts, answers))
    answers = list(map(_as_costs, answers)) if model.is_cost else answers
    converged = all(answer["converged"] for answer in answers)
    titles = _stretches(model.at) if isinstance(model, Switching) else [""]
    if as_json:
        whole = answers[0]
        if isinstance(model, Switching):
            whole = {"at": list(model.at), "stretches": answers, "converged": converged}
        print(json.dumps(_as_strict_json(whole), allow_nan=False))
    else:
        for i, (title, part, answer) in enumerate(zip(titles, parts, answers, strict=True)):
            if title:
                print(f"\n{title}" if i else title)
            _print(part, answer)
    if plot is not None:
        output.save_figure(plot, lambda figure: _draw_all(figure, titles, parts, answers))
    for title, warning in zip(titles, warnings, strict=True):
        if warning:
            output.warn([f"{title}: {warning}" if title else warning])
    return converged


def _stretches(at: tuple[int, ...]) -> list[str]:
    """A title for each model of a switching one."""
    ends = [*(f"to {time:,}" for time in at), "onwards"]
    return [f"steps {start + 1:,} {end}" for start, end in zip((0, *at), ends, strict=True)]


def _warning(mdp: MDP, answer: Answer) -> str | None:
    if answer["criterion"] == "total reward" and (cause := total.why_not_finite(mdp, answer["values"])):
        return cause
    if not answer["converged"]:
        return "did not converge: trust the values only to the error bound, and no measure marked n/a"
    return None


def _solution(mdp: MDP, question: Question) -> tuple[str, Solution]:
    """The criterion's name, and the solution under it."""
    discount, method, cap = question.discount, question.method, question.max_iterations
    if question.horizon is not None:
        return "finite horizon", finite_horizon.solve_finite_horizon(mdp, question.horizon, discount=discount)
    if discount is None:
        return "average reward", solvers.solve_average(mdp, method=method, max_iterations=cap)
    if discount == 1 and not isinstance(discount, bool):
        return "total reward", total.solve(require_single(mdp), max_iterations=cap)
    return "discounted", solvers.solve_discounted(mdp, discount, method=method, max_iterations=cap)


def _answer(mdp: MDP, question: Question) -> Answer:
    criterion, solution = _solution(mdp, question)
    policy = np.array(_for_json(mdp.actions), object)[np.asarray(solution.policy)]
    values_or_gain = np.asarray(evaluation.values_or_gain(solution))
    answer: Answer = {
        "criterion": criterion,
        "discount": question.discount,
        "horizon": question.horizon,
        "states": _for_json(mdp.states),
        "policy": (policy if question.horizon is None else policy[0]).tolist(),
    }
    if isinstance(solution, AverageSolution):
        answer |= {"gain": values_or_gain.tolist(), "bias": np.asarray(solution.bias).tolist()}
    else:
        answer["values"] = values_or_gain.tolist()
    if question.horizon is not None:
        answer["policy_by_step"] = policy.tolist()
    is_start = np.asarray(mdp.initial) > 0  # An infinite total elsewhere does not count.
    with np.errstate(invalid="ignore"):
        answer["from_start"] = float(mdp.initial[is_start] @ values_or_gain[is_start])
    answer["error_bound"] = float(solution.error_bound)
    measures = _hardness(mdp, question, solution) if question.with_hardness else {}
    return answer | measures | {"converged": bool(solution.converged) and not np.isnan(list(measures.values())).any()}


def _for_json(names: Sequence[str]) -> list[int] | list[str]:
    """Names of states or actions, as numbers if they all are."""
    return list(map(int, names)) if labels.all_integers(names) else list(names)


def _as_costs(answer: Answer) -> Answer:
    """The answer for a model that was given in costs. A bias again has a least entry of 0."""
    # Subtracting from 0 gives 0.0 where negating would give -0.0.
    negated: Answer = {
        name: (0 - np.array(answer[name])).tolist() for name in ("gain", "values", "from_start") if name in answer
    }
    if "bias" in answer:
        negated["bias"] = (np.max(answer["bias"]) - np.array(answer["bias"])).tolist()
    return answer | negated | {"criterion": answer["criterion"].replace(" reward", "") + " cost"}


def _hardness(mdp: MDP, question: Question, solution: Solution) -> dict[str, float]:
    return {
        "communicating": bool(hardness.is_communicating(mdp)),
        "diameter": float(hardness.diameter(mdp)),
        "bias_span": float(hardness.bias_span(mdp)),
        "least_action_gap": _least_gap(mdp, question, solution),
    }


def _least_gap(mdp: MDP, question: Question, solution: Solution) -> float:
    """The least action gap that is more than a tie."""
    if isinstance(solution, TotalSolution):
        with np.errstate(invalid="ignore"):
            gaps = np.asarray(solution.values)[:, None] - np.asarray(solution.q_values)
    else:
        gaps = np.asarray(hardness.action_gaps(mdp, discount=question.discount, horizon=question.horizon))
    if isinstance(solution, AverageSolution):
        noise: float | np.ndarray = _bias_noise(mdp, float(solution.error_bound))
    else:  # The bound follows the largest value, but each state is accurate on its own scale.
        scale = abs(np.asarray(solution.q_values).max(-1, keepdims=True)) + np.asarray(backups.reward_sizes(mdp))
        noise = np.minimum(float(solution.error_bound), _RESOLUTION / _CLEAR_OF_NOISE * scale)
    is_tie = gaps <= _CLEAR_OF_NOISE * noise  # False for NaN, which must show in the answer.
    return float(gaps[~is_tie].min(initial=math.inf))


def _bias_noise(mdp: MDP, error_bound: float) -> float:
    """The error bound, unless one huge reward has made it larger than what the least reward needs."""
    sizes = np.asarray(backups.reward_sizes(mdp))
    return min(error_bound, _RESOLUTION * sizes[sizes > 0].min(initial=math.inf))


def _as_strict_json(value: Any) -> Any:
    """JSON has neither infinity nor NaN: the first becomes the string "inf", and the second null."""
    if isinstance(value, dict):
        return {key: _as_strict_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_strict_json, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def _print(mdp: MDP, answer: Answer) -> None:
    names = [name for name in ("gain", "bias", "values") if name in answer]
    bound, columns = answer["error_bound"], [answer[name] for name in names]
    if "bias" in answer and answer["converged"] and (noise := _bias_noise(mdp, bound)) > 0:
        # A bias is a difference, whose noise would show an exact 0 as 1e-13.
        columns[-1] = [round(bias, -math.ceil(math.log10(noise))) for bias in answer["bias"]]
    rows = zip(map(str, answer["states"]), *columns, map(str, answer["policy"]), strict=True)
    action = "action" if answer["horizon"] is None else "first action"
    headings = {"values": "cost", "gain": "cost per step"} if mdp.is_cost else {"values": "value"}
    output.print_table(["state", *(headings.get(name, name) for name in names), action], rows, digits=10)
    from_start = output.number(answer["from_start"], 10)
    print(f"\n{answer['criterion']}, from the start: {from_start} (error at most {bound:.1e})")
    if "diameter" in answer:
        print(f"communicating: {'yes' if answer['communicating'] else 'no'}")
        for name in "diameter", "bias_span", "least_action_gap":
            print(f"{name.replace('_', ' ')}: {output.number(answer[name], 8)}")


def _draw_all(figure: "Figure", titles: list[str], parts: list[Any], answers: list[Answer]) -> None:
    for i, (title, part, answer) in enumerate(zip(titles, parts, answers, strict=True)):
        ax = figure.add_subplot(1, len(parts), i + 1)
        _draw(ax, finite_horizon.at_step(part, 0), answer)
        if title:
            ax.set_title(title)


def _draw(ax: "Axes", mdp: MDP, answer: Answer) -> None:
    from jaxrl_tab.experiments.analysing.plots import models

    index = {name: i for i, name in enumerate(mdp.actions)}
    policy = [index[str(action)] for action in answer["policy"]]
    if models.cells(mdp):
        models.grid(mdp, answer.get("values") or answer["bias"], policy, ax)
    else:
        models.graph(mdp, policy, ax)

"""Means with intervals, set as a paper sets them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

_DIGITS_OF_INTERVAL = 2  # An interval's own error is rarely below a tenth of it.
_DIGITS_WITHOUT_INTERVAL = 4
_MOST_DIGITS = 9  # An interval below this share of its mean is rounding error.
_PLAIN_PLACES = range(-5, 6)  # Outside these powers of ten, the last digit would stand among many zeros.


class Entry(NamedTuple):
    """A cell of a table of agents by environments."""

    mean: float
    half_width: float
    is_best: bool

    def as_text(self) -> str:
        if math.isnan(self.mean):
            return "n/a"
        numbers, power = self._rounded()
        return " ± ".join(number + (f"e{power}" if power else "") for number in numbers)

    def as_latex(self) -> str:
        if math.isnan(self.mean):
            return "--"
        numbers, power = self._rounded()
        body = r" \pm ".join(numbers).replace(",", "{,}").replace("inf", r"\infty")
        if power:
            body = (f"({body})" if len(numbers) > 1 else body) + rf" \times 10^{{{power}}}"
        return rf"$\mathbf{{{body}}}$" if self.is_best else f"${body}$"

    def _rounded(self) -> tuple[list[str], int]:
        """The mean and any half-width, to the same decimal place, and the power of ten that multiplies them."""
        numbers = [self.mean, self.half_width] if math.isfinite(self.half_width) else [self.mean]
        # Adding 0, here and below, turns -0.0 into 0.0.
        if not (any(numbers) and math.isfinite(self.mean)):
            return [f"{number + 0:g}" for number in numbers], 0
        if self.half_width > abs(self.mean) / 10**_MOST_DIGITS:
            last_place = _leading_place(self.half_width, _DIGITS_OF_INTERVAL) - _DIGITS_OF_INTERVAL + 1
        else:
            last_place = _leading_place(self.mean, _DIGITS_WITHOUT_INTERVAL) - _DIGITS_WITHOUT_INTERVAL + 1
        power = 0 if last_place in _PLAIN_PLACES else _leading_place(max(map(abs, numbers)), _MOST_DIGITS)
        decimals = power - last_place
        return [f"{round(number / 10.0**power, decimals) + 0:,.{max(decimals, 0)}f}" for number in numbers], power


def tabular(lines: Sequence[Sequence[str]], columns: str, booktabs: bool = False) -> str:
    """A table whose first line is its header. The cells are LaTeX already."""
    top, middle, bottom = (r"\toprule", r"\midrule", r"\bottomrule") if booktabs else (r"\hline",) * 3
    head, *body = (" & ".join(line) + r" \\" for line in lines)
    return "\n".join([rf"\begin{{tabular}}{{{columns}}}", top, head, middle, *body, bottom, r"\end{tabular}"])


def _leading_place(number: float, digits: int) -> int:
    """The power of ten of a number's first digit, once it is rounded to so many digits."""
    return int(f"{number:.{digits - 1}e}".partition("e")[2])

"""What a user has added to a saved result, carried into the result that extends it."""

from collections.abc import Collection, Mapping

import numpy as np
import xarray as xr

from jaxrl_tab.experiments.storing import choices, variables


def carry_over(
    saved: xr.Dataset, data: xr.Dataset, places: Mapping[str, np.ndarray], replayed: Collection[int] = ()
) -> xr.Dataset:
    """Give `data` the attributes, variables and coordinates that only `saved` has. New entries are NaN or empty.

    Args:
        saved: The earlier result.
        data: The new one.
        places: For "env", "agent" and "seed", where each new entry is in `saved`, or -1.
        replayed: The saved agents whose runs were played again, so that what was derived from them is void.
    """
    saved, data = choices.without(saved), data.copy()
    data.attrs = {key: value for key, value in saved.attrs.items() if key != "shard"} | data.attrs
    own_sizes, bookkeeping = dict(data.sizes), variables.named(variables.Role.BOOKKEEPING)
    for name, variable in saved.variables.items():
        if name in data.variables:
            data.variables[name].attrs.update(variable.attrs)
        elif name not in bookkeeping:
            for axis in set(variable.dims) & set(own_sizes):
                saved_places = places.get(str(axis), np.arange(own_sizes[axis]))
                # A label along `agent` alone, such as a colour, was not derived from the runs.
                void = replayed if axis == "agent" and variable.ndim > 1 else ()
                variable = _rearranged(variable, str(axis), saved_places, void)
            variable = xr.Variable(variable.dims, variable.values, saved[name].attrs)
            data = data.assign_coords({name: variable}) if name in saved.coords else data.assign({name: variable})
    return data


def _rearranged(variable: xr.Variable, axis: str, places: np.ndarray, void: Collection[int]) -> xr.Variable:
    """A variable's entries at these places along an axis, and blanks where it has none or they are `void`."""
    is_known = (places >= 0) & (places < variable.sizes[axis]) & ~np.isin(places, list(void))
    variable = variable.isel({axis: np.where(is_known, places, 0)})
    if is_known.all():
        return variable
    mask, is_text = xr.Variable((axis,), is_known), variable.dtype.kind in "UO"
    return variable.where(mask, "") if is_text else variable.where(mask)

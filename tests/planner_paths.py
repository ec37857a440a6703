"""A fixture for the two ways in which a concrete model is solved."""

import pytest

from jaxrl_tab.planning import host


@pytest.fixture(params=["on_host", "compiled"])
def path(request, monkeypatch):
    """Run as users do, and again by the compiled code that traced and widely connected models get."""
    if request.param == "compiled":
        monkeypatch.setattr(host, "is_preferred", lambda _: False)
        monkeypatch.setattr(host, "can_factor", lambda _: False)
    return request.param

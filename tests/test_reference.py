"""Every public name is in the reference, explains its arguments and its result, and has an example that runs."""

import doctest
import inspect
import pkgutil
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from matplotlib import pyplot

import jaxrl_tab as jt

pytestmark = pytest.mark.usefixtures("quick_compilation")

PAGES = sorted((Path(__file__).parents[1] / "docs" / "reference").glob("*.md"))
LISTED = {
    f"{page.stem}/{name}": pkgutil.resolve_name(f"jaxrl_tab:{name}")
    for page in PAGES
    for name in re.findall(r"^::: jaxrl_tab\.(\S+)", page.read_text(encoding="utf-8"), re.MULTILINE)
}
DEFINED = {
    name: value for name, value in LISTED.items() if inspect.isclass(value) or inspect.isfunction(inspect.unwrap(value))
}


def public_names(module):
    for name in module.__all__:
        value = getattr(module, name)
        yield from public_names(value) if inspect.ismodule(value) else [(f"{module.__name__}.{name}", value)]


def methods_of(kind):
    """The public methods that a class adds to those of its bases."""
    for name, member in vars(kind).items():
        is_new = not name.startswith(("_", "tree_")) and not any(hasattr(base, name) for base in kind.__bases__)
        if is_new and (inspect.isfunction(member) or isinstance(member, classmethod)):
            yield getattr(kind, name)


def test_every_public_name_is_listed():
    assert not [name for name, value in public_names(jt) if not any(value is other for other in LISTED.values())]


@pytest.mark.parametrize("name", DEFINED)
def test_arguments_and_results_are_explained(name):
    value = DEFINED[name]
    for function in methods_of(value) if inspect.isclass(value) else [value]:
        text, signature = inspect.getdoc(function) or "", inspect.signature(function)
        arguments = [argument for argument in signature.parameters.values() if argument.name != "self"]
        assert text and all(argument.kind is not argument.VAR_KEYWORD for argument in arguments), function
        explained = re.findall(r"^    \*?(\w+):", text.partition("Args:")[2], re.MULTILINE)
        assert {argument.name for argument in arguments} <= set(explained), function
        assert "Returns:" in text or signature.return_annotation is None or not arguments, function


@pytest.mark.parametrize("name", DEFINED)
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    value, names = DEFINED[name], {"jt": jt, "jax": jax, "jnp": jax.numpy, "np": np}
    assert ">>>" in value.__doc__
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    try:
        for examples in doctest.DocTestFinder().find(value, name, globs=names):
            assert not runner.run(examples).failed
    finally:
        pyplot.close("all")

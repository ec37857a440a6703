"""Digests of traced programs and of Python objects, which are the same in every process.

Results store digests, so a change to what is written to the hash makes the saved runs of users' agents look stale.
"""

import contextlib
import dis
import hashlib
import importlib
import re
import site
import sys
import sysconfig
import types
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend import core

# Other functions in a program are rules for derivatives and batching, or print. They change no value.
_CALLBACKS = ("pure_callback", "io_callback")
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.dtype)
_HEX_DIGITS = 32  # 128 bits, too many for two digests to agree by accident.
_PICKLE_PROTOCOL = 4  # A fixed one, since Python's default may change.


def digest(*values: Any) -> str:
    """A digest of what some values hold and, for programs and functions, of what they compute."""
    reader = _Reader()
    reader.read(values)
    return reader.hasher.hexdigest()[:_HEX_DIGITS]


def of_package(root: types.ModuleType) -> str:
    """A digest of one of this package's modules and of all that it imports from the package, as they are in memory.

    So it also shows what no file does, such as a function that was replaced after the import.
    """
    modules, members = [root], []
    for module in modules:  # The list grows.
        for name, value in vars(module).items():
            home = value if isinstance(value, types.ModuleType) else sys.modules.get(getattr(value, "__module__", ""))
            is_ours = getattr(home, "__name__", "").startswith("jaxrl_tab.")
            if name.startswith("__") or (value is home and hasattr(module, "__path__")):
                continue  # A package gains an attribute for each of its modules that anyone imports.
            if home and is_ours and home not in modules:
                modules.append(home)
            if isinstance(value, type) and home is module:
                members += [(name, *member) for member in vars(value).items() if _is_code_or_constant(member[1])]
            elif _is_code_or_constant(value):
                members.append((module.__name__, name, value))
    return digest(tuple(members))


def _is_code_or_constant(value: Any) -> bool:
    kinds = (*_PLAIN, tuple, frozenset, dict, types.FunctionType, property)
    return isinstance(value, kinds) or hasattr(value, "__wrapped__")


def without_addresses(value: Any) -> str:
    """A value's repr, less the memory addresses, which differ between processes."""
    return re.sub(r"0x[0-9a-fA-F]+", "", repr(value))


class _Reader:
    """Feeds a hash with everything that can be reached from a value.

    `write` adds something as it prints. `read` takes a value apart, down to things that print the same in any process.
    """

    def __init__(self) -> None:
        self.hasher = hashlib.sha256()
        # An object met again is written as its number, which also ends cycles.
        # Each object is kept with its number, so that its id cannot pass to another.
        self._seen: dict[int, tuple[int, Any]] = {}

    def write(self, *items: object) -> None:
        self.hasher.update(repr(items).encode())

    def read(self, value: Any) -> None:
        if isinstance(value, _PLAIN):
            self.write(value)
        elif isinstance(value, jax.core.Tracer):
            self.write(value.shape, value.dtype)  # A callback may hold one, as in `self`, but cannot read it.
        elif isinstance(value, np.ndarray | np.generic | jax.Array):
            self._array(value)
        elif isinstance(value, core.Jaxpr | core.ClosedJaxpr):
            self._program(value)
        elif isinstance(value, tuple):
            self.write("tuple", len(value))
            for item in value:
                self.read(item)
        elif isinstance(value, set | frozenset):
            self.read(tuple(sorted(value, key=without_addresses)))
        elif id(value) in self._seen:
            self.write("seen", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._object(value)

    def _array(self, value: Any) -> None:
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        with jax.ensure_compile_time_eval():
            array = np.asarray(jax.random.key_data(value) if is_key else value)
        self.write(array.shape, str(array.dtype))
        if array.dtype.hasobject:
            self.read(array.tolist())
        else:
            self.hasher.update(array.tobytes())

    def _program(self, program: core.Jaxpr | core.ClosedJaxpr) -> None:
        """A traced program: its constants, and each operation with its inputs, outputs and parameters."""
        jaxpr = program.jaxpr if isinstance(program, core.ClosedJaxpr) else program
        numbers: dict[core.Var, int] = {}  # Variables have no lasting names, so they are numbered as they appear.
        for constant in getattr(program, "consts", ()):
            # A value from an enclosing trace is unknown, so the program equals none seen before.
            self.read(uuid.uuid4().hex if isinstance(constant, jax.core.Tracer) else constant)

        def mention(variables: Iterable[core.Var | core.Literal]) -> None:
            for variable in variables:
                if isinstance(variable, core.Literal):
                    self._array(np.asarray(variable.val, variable.aval.dtype))  # type: ignore[attr-defined]
                else:
                    self.write(numbers.setdefault(variable, len(numbers)), str(variable.aval))

        mention([*jaxpr.constvars, *jaxpr.invars])
        for equation in jaxpr.eqns:
            self.write(equation.primitive.name, len(equation.invars))
            mention([*equation.invars, *equation.outvars])
            for name, parameter in sorted(equation.params.items()):
                if name == "callback" and equation.primitive.name in _CALLBACKS:
                    self.read(getattr(parameter, "callback_func", parameter))
                elif name != "name":
                    self._parameter(parameter)
        mention(jaxpr.outvars)

    def _parameter(self, parameter: Any) -> None:
        """A parameter of one operation, such as an axis or the body of a loop."""
        if isinstance(parameter, tuple | list):
            self.write(len(parameter))
            for item in parameter:
                self._parameter(item)
        elif isinstance(parameter, core.Jaxpr | core.ClosedJaxpr | np.ndarray | jax.Array):
            self.read(parameter)
        elif callable(parameter) or hasattr(parameter, "call_wrapped"):
            self.write(type(parameter).__name__)
        else:
            self.write(without_addresses(parameter))

    def _object(self, value: Any) -> None:
        if isinstance(value, list):
            self.read(tuple(value))
        elif type(value) is dict:
            self.read(tuple(value.items()))
        elif isinstance(value, types.CodeType):
            self.read((value.co_code, value.co_names, value.co_consts))
        elif isinstance(value, types.FunctionType):
            self._function(value)
        elif isinstance(value, types.MethodType):
            self.read((value.__func__, value.__self__))
        elif isinstance(value, types.ModuleType):
            self.write(value.__name__)
        elif isinstance(value, type):
            self._class(value)
        elif isinstance(value, property):
            self.read(value.fget)
        elif hasattr(value, "__wrapped__"):  # Such as a static method, or a function under jit or a cache.
            self.read(value.__wrapped__)
        else:
            self.read(type(value))
            self.read(_pickled_parts(value))

    def _function(self, function: types.FunctionType) -> None:
        """A function's code and the variables that it encloses; for a user's, also the globals that it names."""
        enclosed = tuple(_enclosed_value(cell) for cell in function.__closure__ or ())
        self.read((function.__code__, function.__defaults__, function.__kwdefaults__, enclosed))
        if _is_library(sys.modules.get(function.__globals__.get("__name__", ""))):
            return
        instructions = list(_instructions(function.__code__))
        global_names = [op.argval for op in instructions if op.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
        used_globals = tuple(function.__globals__.get(name) for name in dict.fromkeys(global_names))
        self.read(used_globals)

        modules = [value for value in (*used_globals, *enclosed) if isinstance(value, types.ModuleType)]
        for name in (op.argval for op in instructions if op.opname == "IMPORT_NAME"):
            with contextlib.suppress(ImportError, ValueError):  # The function may never reach that import.
                modules.append(importlib.import_module(name))
        self._attributes(modules, list(dict.fromkeys(op.argval for op in instructions if op.opcode in dis.hasname)))

    def _attributes(self, modules: list[types.ModuleType], names: list[str]) -> None:
        """Whatever has one of these names in one of the user's own modules."""
        for module in modules:  # The list grows, to follow a name such as package.module.CONSTANT.
            if not _is_library(module):
                found = tuple(vars(module).get(name) for name in names)
                self.read(found)
                modules += [x for x in found if isinstance(x, types.ModuleType) and x not in modules]

    def _class(self, kind: type) -> None:
        self.write(kind.__name__)
        if not _is_library(sys.modules.get(kind.__module__)):
            members = vars(kind).items()
            self.read(tuple((name, x) for name, x in members if not name.startswith(("__", "_abc_")) or callable(x)))
            self.read(kind.__bases__)


def _is_library(module: types.ModuleType | None) -> bool:
    """Whether a module is installed code. Its globals are caches and settings, which come and go."""
    if module is None:
        return False
    name, file = module.__name__.partition(".")[0], getattr(module, "__file__", None) or ""
    return name in (*sys.stdlib_module_names, "jaxrl_tab") or file.startswith(_LIBRARY_FOLDERS)


def _pickled_parts(value: Any) -> Any:
    """What pickling would save of an object."""
    try:
        recipe = value.__reduce_ex__(_PICKLE_PROTOCOL)
    except Exception:  # Locks, files and the like refuse, each with an error of its own.
        return getattr(value, "__name__", None)
    if isinstance(recipe, str):  # The name of a global.
        return recipe
    _constructor, *parts = recipe
    return tuple(tuple(part) if isinstance(part, Iterator) else part for part in parts)


def _enclosed_value(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return None


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """The bytecode of a function, and of the functions defined inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)

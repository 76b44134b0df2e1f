"""Pickles that store the user's functions and classes as source, so that they load in other Python versions.

cloudpickle stores bytecode, which crashes any other Python version. Here a code object is stored as the source of the
top-level statement that defines it, and is compiled again on loading. Stored pickles refer to `compile_code` and
`restore_dataclass` by name.
"""

import __future__

import ast
import dataclasses
import dis
import inspect
import io
import linecache
import pickle
import sys
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from foldwise.core.user_code import is_user_file

PYTHON_VERSION = "{}.{}".format(*sys.version_info)
FIELD_PARAMETERS = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only")
DATACLASS_PARAMETERS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
# A call of `name.method()` compiles to other opcodes if the rest of the module imports `name`.
CONTEXT_DEPENDENT_OPCODES = ("PUSH_NULL", "EXTENDED_ARG", "NOP")


class PortablePickle(NamedTuple):
    content: bytes
    required_versions: dict[str, str]  # the "Python" and "scikit-learn" versions that `content` needs, if any


class CodeSource(NamedTuple):
    """The source of one code object. The fields are the parameters of `compile_code`."""

    statement: str  # the top-level statement, preceded by blank lines that preserve its line numbers
    filename: str
    flags: int
    name: str
    first_line: int
    ordinal: int  # the index among the code objects with this `name` and `first_line`, such as lambdas


_sources_by_signature: dict[tuple[Any, ...], CodeSource] = {}


def pickle_portably(value: Any) -> PortablePickle:
    """Pickle `value` with all user code that it refers to. Code without retrievable source is stored as bytecode."""
    with ExitStack() as cleanup:
        pickler = _SourcePickler(buffer := io.BytesIO(), cleanup)
        pickler.dump(value)
    return PortablePickle(buffer.getvalue(), pickler.required_versions)


def pickle_user_code(value: Any) -> PortablePickle:
    """Like `pickle_portably`, but if a user module has unpicklable globals, refer to importable modules by name."""
    try:
        return pickle_portably(value)
    except (pickle.PicklingError, TypeError):
        return PortablePickle(cloudpickle.dumps(value), {"Python": PYTHON_VERSION})


class _SourcePickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, cleanup: ExitStack) -> None:
        super().__init__(file)
        self.cleanup = cleanup
        self.required_versions: dict[str, str] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            if source := _find_source(value):
                return compile_code, tuple(source)
            self.required_versions["Python"] = PYTHON_VERSION
        elif isinstance(value, ModuleType) and _is_user_module(value):
            definitions = {name: item for name, item in vars(value).items() if not name.startswith("__")}
            return ModuleType, (value.__name__,), definitions
        elif isinstance(value, type | FunctionType):
            self._register_user_module_by_value(sys.modules.get(value.__module__))
            return self._reduce_definition(value)
        elif any(base.__module__.startswith("sklearn.") for base in type(value).__mro__):
            self.required_versions["scikit-learn"] = sys.modules["sklearn"].__version__
        return super().reducer_override(value)

    def _register_user_module_by_value(self, module: ModuleType | None) -> None:
        if module and _is_user_module(module) and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self.cleanup.callback(cloudpickle.unregister_pickle_by_value, module)

    def _reduce_definition(self, value: type | FunctionType) -> Any:
        reduced = super().reducer_override(value)
        if reduced is NotImplemented or len(reduced) == 2:  # pickled by reference
            return reduced
        constructor, arguments, state, _, _, set_state = reduced
        if isinstance(value, FunctionType):
            for name in ("__file__", "__path__"):  # these globals of the function hold machine-specific paths
                arguments[1].pop(name, None)
            return reduced
        # With cloudpickle's class tracking id set to None, loading creates a new class and leaves `value` unmodified.
        arguments = (*arguments[:-2], None, arguments[-1])
        if "__dataclass_fields__" in vars(value):
            state, set_state = _get_dataclass_state(value, state[0]), restore_dataclass
        return constructor, arguments, state, None, None, set_state


def _is_user_module(module: ModuleType) -> bool:
    return is_user_file(getattr(module, "__file__", None) or "")


def _find_source(code: CodeType) -> CodeSource | None:
    """Return the source of `code`, or None if the source is unavailable or was edited after compilation."""
    signature = _compute_signature(code)
    if signature not in _sources_by_signature:
        linecache.checkcache(code.co_filename)
        lines = linecache.getlines(code.co_filename)
        with suppress(SyntaxError, StopIteration):
            statements = ast.parse("".join(lines)).body
            node = next(node for node in statements if (node.end_lineno or 0) >= code.co_firstlineno)
            start = min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) - 1
            statement = "\n" * start + "".join(lines[start : node.end_lineno])
            flags = code.co_flags & __future__.annotations.compiler_flag
            _compile_statement(statement, Path(code.co_filename).name, flags)
    return _sources_by_signature.get(signature)


def compile_code(statement: str, filename: str, flags: int, name: str, first_line: int, ordinal: int) -> CodeType:
    source = CodeSource(statement, filename, flags, name, first_line, ordinal)
    return _compile_statement(statement, filename, flags)[source]


def _compile_statement(statement: str, filename: str, flags: int) -> dict[CodeSource, CodeType]:
    """Compile `statement`, and record each code object's source in `_sources_by_signature` for later pickling."""
    compiled: dict[CodeSource, CodeType] = {}
    for code in _iterate_nested_code(compile(statement, filename, "exec", flags, dont_inherit=True)):
        ordinal = sum((other.name, other.first_line) == (code.co_name, code.co_firstlineno) for other in compiled)
        source = CodeSource(statement, filename, flags, code.co_name, code.co_firstlineno, ordinal)
        compiled[source] = code
        _sources_by_signature[_compute_signature(code)] = source
    return compiled


def _iterate_nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _iterate_nested_code(constant)


def _compute_signature(code: CodeType) -> tuple[Any, ...]:
    """Return a key that is equal for code objects that were compiled from the same source, in any module."""
    kept = [item for item in dis.get_instructions(code) if item.opname not in CONTEXT_DEPENDENT_OPCODES]
    offsets = [item.offset for item in kept]
    instructions = tuple(
        (
            item.opname.replace("LOAD_METHOD", "LOAD_ATTR"),
            bisect_left(offsets, item.argval) if item.opcode in dis.hasjrel else _get_operand(item),
        )
        for item in kept
    )
    constants = tuple(
        _compute_signature(item) if isinstance(item, CodeType) else (type(item), item) for item in code.co_consts
    )
    header = (code.co_qualname, code.co_firstlineno, code.co_flags, code.co_argcount, code.co_varnames, code.co_names)
    return header, instructions, constants


def _get_operand(instruction: dis.Instruction) -> Any:
    """Return a constant's index, or else `argval`, since the `arg` of LOAD_GLOBAL has a context-dependent flag."""
    return instruction.arg if instruction.opcode in dis.hasconst else instruction.argval


def _get_dataclass_state(cls: Any, attributes: dict[str, Any]) -> tuple[Any, ...]:
    """Return the state for `restore_dataclass`. Generated methods such as `__init__` lack source, and are omitted."""
    excluded = ("__dataclass_fields__", "__dataclass_params__", "__replace__", "__annotations__", "_abc_impl")
    written = {name: value for name, value in attributes.items() if name not in excluded and not _is_generated(value)}
    fields = {
        field.name: {"metadata": dict(field.metadata)}
        | {key: getattr(field, key) for key in FIELD_PARAMETERS if getattr(field, key) is not dataclasses.MISSING}
        for field in dataclasses.fields(cls)
    }
    annotations = {
        name: field.type
        for name, field in cls.__dataclass_fields__.items()
        if name in fields or isinstance(field.type, dataclasses.InitVar)
    }
    return written, annotations, fields, {key: getattr(cls.__dataclass_params__, key) for key in DATACLASS_PARAMETERS}


def _is_generated(attribute: Any) -> bool:
    if not isinstance(attribute, FunctionType):
        return False
    code = getattr(inspect.unwrap(attribute), "__code__", None)
    return code is not None and "__create_fn__" in code.co_qualname


def restore_dataclass(cls: type, state: tuple[Any, ...]) -> None:
    attributes, annotations, fields, parameters = state
    for name, value in (attributes | {name: dataclasses.field(**options) for name, options in fields.items()}).items():
        setattr(cls, name, value)
    # `dataclass` looks up `cls.__module__` in `sys.modules`, which may lack the user's module.
    module_name, cls.__module__, cls.__annotations__ = cls.__module__, "builtins", annotations
    dataclasses.dataclass(cls, **parameters)
    cls.__module__ = module_name

"""The generated modules of the Python package: ops.py, _options.py, and cffi's description of the C library."""

import ast
import io
import keyword
import re
import textwrap
from contextlib import redirect_stdout

from headers import ROOT, Header, Options
from operations import Interface, Kind, Operation, Parameter

NOTICE = '"""Written by the build, from the C headers. {}"""\n'
LEFT_TO_THE_TRACER = ("input", "length", "output", "scalar", "integer", "as_number", "fail")
NUMPY_NAMES = {"axes": "axis", "keep": "keepdims"}

HINTS = {
    Kind.VALUE: "Operand",
    Kind.TEXT: "str",
    Kind.INTEGER: "int",
    Kind.REAL: "float",
    Kind.FLAG: "bool",
    Kind.DTYPE: "DTypeLike",
    Kind.SHAPE: "Dims",
    Kind.CHOICE: "str",
}
SPELLINGS = {"NULL": "None", "false": "False", "true": "True", "KN_F32": '"float32"', "{0, {0}}": "()"}
OPS_IMPORTS = """
from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kiln._library import lib
from kiln._trace import ALL_AXES, GRAPH, RESULT, apply, operation

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from kiln._trace import Dims, Operand
    from kiln._value import Value
"""


def identifier(name: str) -> str:
    return name + "_" if keyword.iskeyword(name) else name


def python_default(text: str) -> str:
    """None also stands for a default that only C can spell, which the field then keeps."""
    if text in SPELLINGS:
        return SPELLINGS[text]
    try:
        return repr(ast.literal_eval(text))
    except (ValueError, SyntaxError):
        return "None"


def declaration(p: Parameter, name: str, default: str | None) -> str:
    element = "Mapping[str, Any]" if p.options else "Operand" if "kn_value" in p.variable.type else "Any"
    hint = f"Sequence[{element}]" if p.kind == Kind.LIST else HINTS.get(p.kind, "Any")
    may_be_missing = default == "None" or p.name == "loss"
    return f"{name}: {hint}{' | None' if may_be_missing else ''}" + (f" = {default}" if default else "")


def prose(comment: str) -> str:
    text = re.sub(r"\bkn_(?=[a-z])", "", comment).replace("NULL", "None").replace("C number", "number")
    return text.replace("KN_OPEN", "OPEN").replace("\\", "\\\\").replace('"', '\\"')


def docstring(paragraphs: list[str]) -> str:
    wrapped = [textwrap.fill(prose(text), 112, subsequent_indent="    " * bool(i)) for i, text in enumerate(paragraphs)]
    return textwrap.indent('"""' + "\n\n".join(wrapped) + '\n"""', "    ")


def function(interface: Interface, op: Operation, name: str) -> str:
    """A reduction is one function for both its C forms. The fields of an option struct are keyword arguments."""
    is_reduction = op.name.endswith("_over")
    names = {p.name: identifier(NUMPY_NAMES.get(p.name, p.name) if is_reduction else p.name) for p in op.passed}
    declared, passed, notes = [], {}, [op.function.comment]
    if is_reduction and (short := next((o for o in interface.operations if o.name == name), None)):
        notes = [f"{short.function.comment} With `axis`: {op.function.comment}"]

    for p in op.shown:
        default = python_default(p.variable.default) if p.variable.default else None
        if p.kind == Kind.OPTIONS and p.options:
            fields = interface.parameters(p.options.fields)
            declared += ["*", *(declaration(f, f.name, python_default(f.variable.default or "")) for f in fields)]
            notes += [f"{f.name}: {f.variable.comment}" for f in fields if f.variable.comment]
            passed[p.name] = "{" + ", ".join(f'"{f.name}": {f.name}' for f in fields) + "}"
        elif is_reduction and p.name == "axes":
            declared.append(declaration(p, "axis", "None"))
            passed[p.name] = "ALL_AXES if axis is None else axis"
        elif p.kind != Kind.GRAPH:
            declared.append(declaration(p, names[p.name], default))

    forms = {Kind.GRAPH: "GRAPH", Kind.RESULT: "RESULT", Kind.LIST: "len({0}), {0}"}
    arguments = [passed.get(p.name) or forms.get(p.kind, "{0}").format(names[p.name]) for p in op.passed]
    result = f"tuple[{', '.join(['Value'] * (1 + len(op.results)))}]" if op.results else "Value"
    return (
        f"@operation\ndef {identifier(name)}({', '.join(declared)}) -> {result}:\n{docstring(notes)}\n"
        f"    return apply(lib.{op.function.name}, {', '.join(arguments)})\n"
    )


def written_by_hand() -> set[str]:
    """What the package's own modules export. A type checker takes the first import of a name, and not the last."""
    sources = [path.read_text(encoding="utf-8") for path in (ROOT / "frontend" / "python" / "kiln").glob("_*.py")]
    lists = [found[1] for source in sources if (found := re.search(r"^__all__ = (\[.*?\])", source, re.S | re.M))]
    return {name for text in lists for name in ast.literal_eval(text)}


def ops_module(interface: Interface) -> str:
    by_name = {op.name: op for op in interface.operations if op.name not in LEFT_TO_THE_TRACER}
    for name in [name for name in by_name if name.endswith("_over")]:
        by_name[name.removesuffix("_over")] = by_name.pop(name)

    head = NOTICE.format("Each op under its C name.") + OPS_IMPORTS
    head += f"\n__all__ = {sorted(set(map(identifier, by_name)) - written_by_hand())!r}\n"
    return "\n\n".join([head, *(function(interface, op, name) for name, op in by_name.items())])


def struct_row(interface: Interface, options: Options) -> str:
    """For each field: its default as C code that is valid Python too, and the field that has its count, if any."""
    fields = []
    for p in interface.parameters(options.fields):
        text = SPELLINGS.get(p.variable.default or "", p.variable.default or "").replace('__builtin_nan("")', "NAN")
        text = re.sub(r"\bKN_\w+", r"lib.\g<0>", re.sub(r"^\{0\}$", "None", text))
        fields.append(f'        "{p.name}": ({text}, {p.count.name if p.count else None!r}),\n')
    return f'    "{options.name}": {{\n{"".join(fields)}    }},\n'


def options_module(interface: Interface) -> str:
    rows = "".join(struct_row(interface, options) for options in interface.options.values())
    notice = NOTICE.format("The fields of each option struct, with their defaults and counts.")
    return f'{notice}\nNAN = float("nan")\n\n\ndef fields(lib):\n  return {{\n{rows}}}\n'


def ffi_module(headers: list[Header]) -> str:
    import cffi  # only the package needs it

    ffi, text = cffi.FFI(), io.StringIO()
    ffi.cdef("".join(header.declarations for header in headers))
    ffi.set_source("kiln._ffi", None)
    with redirect_stdout(io.StringIO()):
        ffi.emit_python_code(text)
    return text.getvalue()

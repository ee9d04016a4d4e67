"""A ctypes binding of libkiln.so for the oracles, read from the public headers so that it cannot fall behind them.

    with Graph() as g:
        x = g.input(np.ones((2, 3), np.float32))
        y = kn.sum_over(kn.exp(x), (1,), False)
        (value,) = g.run([y])

`kn.NAME` is the function kn_NAME, or the constant KN_NAME if in capitals. Tuples become shapes, lists become arrays of
values, strings are encoded and NumPy types become element types. `options("kn_scan_options", reverse=True)` is a
struct that starts from its defaults, and `function(f, arguments)` a kn_function. KILN_LIBRARY names the library.
"""

import ctypes as C
import os
import re
from pathlib import Path

import ml_dtypes
import numpy as np

ROOT = Path(__file__).resolve().parents[2]
DTYPES = [
    np.dtype(t)
    for t in (
        *(np.bool_, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64),
        *(np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.complex64, np.complex128),
    )
]
MODES = ("fused", "eager", "reference")

_library = C.CDLL(os.environ.get("KILN_LIBRARY", str(ROOT / "build" / "libkiln.so")))
_source = "".join(p.read_text() for p in sorted(ROOT.glob("*/include/kiln/*.h")))
_source = re.sub(r"/\*.*?\*/|\\\n", "", _source, flags=re.S)
_types = {"void": None, "bool": C.c_bool, "char": C.c_char, "int": C.c_int, "float": C.c_float, "double": C.c_double}
_types |= {"size_t": C.c_size_t, "int32_t": C.c_int32, "int64_t": C.c_int64, "uint64_t": C.c_uint64}
_constants = {"NULL": None, "true": True, "false": False, "KN_MAX_RANK": 8, "KN_OPEN": -(2**63)}
_constants |= {"KN_UNMAPPED": 2**31 - 1}

for _body, _name in re.findall(r"typedef enum \w+ \{(.*?)\} (\w+);", _source, re.S):
    _types[_name], _value = C.c_int, -1
    for _item, _given in re.findall(r"(\w+)(?: = (\d+))?", _body):
        _constants[_item] = _value = int(_given) if _given else _value + 1


class KilnError(Exception):
    pass


def _ctype(base, declarator):
    """The type of a declaration; handles, callbacks and all pointers but strings are plain addresses."""
    if "*" in declarator:
        return C.c_char_p if base == "char" and declarator.count("*") == 1 else C.c_void_p
    element = _struct(base) or _types.get(base, C.c_void_p)
    length = re.search(r"\[(\w+)\]", declarator)
    return element * int(_constants.get(length[1], length[1])) if length else element


def _split(declaration):
    return re.match(r"\s*(?:const )?(\w+)(.*)", declaration, re.S).groups()


def _struct(name):
    found = name not in _types and re.search(rf"typedef struct {name} \{{(.*?)\}} {name};", _source, re.S)
    if found:
        members = [_split(line) for line in found[1].split(";")[:-1]]
        fields = [
            (re.findall(r"\w+", part.split("[")[0])[-1], _ctype(base, part))
            for base, rest in members
            for part in rest.split(",")
        ]
        _types[name] = type(name, (C.Structure,), {"_fields_": fields})
    return _types[name] if issubclass(_types.get(name) or object, C.Structure) else None


Shape, Error = _struct("kn_shape"), _struct("kn_error")


def _convert(value, wanted):
    if wanted is Shape and not isinstance(value, Shape):
        return Shape(len(value), tuple(value))
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, np.ndarray):
        return value.ctypes.data_as(C.c_void_p)
    if isinstance(value, np.dtype | type):
        return DTYPES.index(np.dtype(value))
    if isinstance(value, list):
        value = (C.c_void_p * len(value))(*value)
    if wanted is C.c_void_p and isinstance(value, C.Structure):
        value = C.pointer(value)
    if isinstance(value, Graph):
        return value.handle
    return C.cast(value, C.c_void_p) if wanted is C.c_void_p and not isinstance(value, int | None) else value


class _Library:
    def __getattr__(self, name):
        if name.isupper():
            return _constants["KN_" + name]
        found = re.search(rf"KN_API ([\w *]+?)\bkn_{name}\((.*?)\);", _source, re.S)
        if not found:
            raise AttributeError(f"no header declares kn_{name}")
        native = getattr(_library, "kn_" + name)
        native.restype = _ctype(*_split(found[1]))
        native.argtypes = [_ctype(*_split(p)) for p in found[2].split(",") if p != "void"]

        def call(*arguments):
            return native(*(_convert(a, t) for a, t in zip(arguments, native.argtypes, strict=True)))

        setattr(self, name, call)
        return call


kn = _Library()


def options(name, **fields):
    """An option struct such as "kn_conv_options": its defaults (0 for their macro's argument), then the fields."""
    struct = _struct(name)
    parameter, text = re.search(rf"#define KN_\w+_DEFAULTS(?:\((\w+)\))?\s+(\{{sizeof\({name}\).*)", _source).groups()
    text = text.replace(f"sizeof({name})", str(C.sizeof(struct))).replace("{", "(").replace("}", ",)")
    made = struct(
        *eval(text, {"__builtins__": {}, "__builtin_nan": lambda _: np.nan}, _constants | {parameter or "_": 0})
    )
    for field, value in fields.items():
        setattr(made, field, _convert(value, dict(struct._fields_)[field]))
    return made


def values(count):
    """Room for the results of an op that has several."""
    return (C.c_void_p * count)()


def function(body, argument_count):
    """A kn_function for `body`, which maps values to a list of values. Keep it until the op has returned."""

    def call(arguments, results, _context):
        for i, result in enumerate(body(*arguments[:argument_count])):
            results[i] = result

    return C.CFUNCTYPE(None, C.POINTER(C.c_void_p), C.POINTER(C.c_void_p), C.c_void_p)(call)


def shape_of(value):
    shape = kn.shape_of(value)
    return tuple(shape.dims[: shape.rank])


def dtype_of(value):
    return DTYPES[kn.dtype_of(value)]


class Graph:
    """A graph, with the arrays that its inputs get at run time."""

    def __init__(self):
        self.handle, self._inputs, self._outputs = kn.graph_new(), [], []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        kn.graph_free(self)

    def input(self, array):
        array = np.array(array, order="C")
        self._inputs.append(array)
        return kn.input(self, f"x{len(self._inputs)}", array.dtype, array.shape)

    def check(self):
        """Raises the graph's error, if it has one."""
        error = Error()
        if not kn.graph_ok(self, error):
            raise KilnError(error.message.decode())

    def run(self, results, mode="fused", runs=1):
        """Compiles the graph and runs it so many times from a fresh state; the last run's results as arrays."""
        for value in results:
            if value not in self._outputs:
                self._outputs.append(value)
                kn.output(f"y{len(self._outputs)}", value)
        self.check()
        arrays = [np.empty(shape_of(y), dtype_of(y)) for y in (self._output(i) for i in range(len(self._outputs)))]
        pointers = [[a.ctypes.data for a in side] for side in (self._inputs, arrays)]
        error = Error()
        program = kn.compile(self, options("kn_compile_options", mode=getattr(kn, mode.upper())), error)
        runner = program and kn.runner_new(program, None, error)
        succeeded = runner and all(kn.run(runner, *pointers, error) for _ in range(runs))
        kn.runner_free(runner)
        kn.program_free(program)
        if not succeeded:
            raise KilnError(error.message.decode())
        return [arrays[self._outputs.index(value)] for value in results]

    def _output(self, index):
        return kn.graph_find(self, kn.OUTPUTS, f"y{index + 1}")

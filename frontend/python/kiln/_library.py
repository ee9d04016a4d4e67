"""The C library, and Python objects as its arguments. cffi knows each parameter's type, which picks the conversion."""

import operator
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import kiln._call as _call
from kiln._errors import error_of, invalid
from kiln._ffi import ffi
from kiln._options import fields

lib = ffi.dlopen(_call.__file__)  # which is linked to the library
FIELDS = fields(lib)
VERSION = ffi.string(lib.kn_version()).decode()

# By kn_dtype. NumPy has no bfloat16, and the package that adds it takes longer to import than all else, so that waits.
DTYPES = [None if code == "-" else np.dtype(code) for code in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 - f4 f8 c8 c16".split()]
DTYPE_CODES = {dtype: code for code, dtype in enumerate(DTYPES) if dtype is not None}
PLAIN_TYPES = {float: np.float32, complex: np.complex64}  # as plain numbers settle


def dtype_of(code: int) -> np.dtype:
    if DTYPES[code] is None:
        import ml_dtypes

        DTYPES[code] = np.dtype(ml_dtypes.bfloat16)
    return DTYPES[code]


def text(pointer: Any) -> str:
    return ffi.string(pointer).decode(errors="surrogateescape")


def taken_text(pointer: Any) -> str:
    return text(ffi.gc(pointer, lib.kn_free))


def dtype_code(dtype: Any) -> int:
    own = dtype if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(PLAIN_TYPES.get(dtype, dtype))
    code = lib.KN_BF16 if own not in DTYPE_CODES and str(own) == "bfloat16" else DTYPE_CODES.get(own)
    if code is None or dtype is None:
        raise invalid(f"Kiln has no tensors of {dtype}")
    return code


def dims(sizes: Any) -> tuple[int, ...]:
    if isinstance(sizes, tuple | list | range) or (isinstance(sizes, np.ndarray) and sizes.ndim):
        return tuple(map(operator.index, sizes))
    return (operator.index(sizes),)


def c_shape(sizes: Any) -> tuple[int, tuple[int, ...]]:
    sizes = dims(sizes)
    if len(sizes) > lib.KN_MAX_RANK:
        raise invalid(f"{sizes} has more than {lib.KN_MAX_RANK} axes")
    return len(sizes), sizes


def shape_of(shape: Any) -> tuple[int, ...]:
    return tuple(shape.dims[0 : max(shape.rank, 0)])


def name_of(ctype: Any) -> str:
    return ctype.cname.removeprefix("struct ").removeprefix("enum ")


def words_of(ctype: Any) -> dict[str, int]:
    """An enum's values, by what each C name has beyond the others: "eager" for KN_EAGER."""
    start = os.path.commonprefix(list(ctype.relements)).rfind("_") + 1
    return {name[start:].lower(): number for number, name in sorted(ctype.elements.items())}


def choice(ctype: Any, word: Any) -> int:
    known, plain_word = words_of(ctype), str(word).lower().replace("-", "_")
    if word in known.values() or plain_word in known:
        return known.get(plain_word, word)
    raise invalid(f"{word!r} is none of {', '.join(known)}")


def device_word(device: Any) -> str:
    """It may also be a torch.device."""
    word = str(device).lower()
    kind, _, number = word.partition(":")
    if word in ("cpu", "cuda", "cuda:0"):
        return kind
    if kind == "cuda" and number.isdigit():
        raise invalid(f"Kiln uses the first GPU that it can see; for {word}, set CUDA_VISIBLE_DEVICES={number}")
    raise invalid(f'a device is "cpu", or "cuda" for an NVIDIA GPU, not {device!r}')


def flag(x: Any) -> bool:
    """NumPy has a type or a word where some ops have a flag, and those must not pass for True."""
    if not isinstance(x, int | np.bool_ | np.integer):
        raise invalid(f"a flag is True or False, not {x!r}; see the function's own arguments with help()")
    return bool(x)


class Arguments:
    """Converts the arguments of one call, and keeps the memory that they point to."""

    def __init__(self, value: Callable[[Any], Any] | None = None) -> None:
        self.value = value
        self.kept: list[Any] = []

    def new(self, ctype: Any, initial: Any = None) -> Any:
        self.kept.append(ffi.new(ctype, initial))
        return self.kept[-1]

    def convert(self, ctype: Any, x: Any) -> Any:
        if isinstance(x, ffi.CData):
            return x
        if ctype.kind == "pointer" or ctype.kind == "function":
            return ffi.NULL if x is None else self.pointer(ctype.item, x)
        if name_of(ctype) == "kn_dtype":
            return dtype_code(x)
        if name_of(ctype) == "kn_shape":
            return c_shape(x)
        if ctype.kind == "struct":
            return self.struct(ctype, x)[0]
        if ctype.kind == "enum":
            return choice(ctype, x)
        return {"double": float, "float": float, "_Bool": flag}.get(name_of(ctype), operator.index)(x)

    def pointer(self, item: Any, x: Any) -> Any:
        if name_of(item) == "kn_node" and self.value:
            return self.value(x)
        if name_of(item) == "char":
            encoded = os.fsencode(x)
            if b"\0" in encoded:
                raise invalid(f"{x!r} holds a null character")
            return self.new("char[]", encoded)
        if hasattr(x, "_handle"):
            return x._handle
        if isinstance(x, Mapping) and name_of(item) in FIELDS:
            return self.struct(item, x)
        return self.new(ffi.getctype(item, "[]"), [self.convert(item, element) for element in x])

    def struct(self, ctype: Any, given: Any) -> Any:
        """Options start from their defaults, which None leaves. Any other struct is given as a tuple."""
        types = {name: field.type for name, field in ctype.fields}
        if name_of(ctype) not in FIELDS:
            return self.new(ffi.getctype(ctype, "*"), list(map(self.convert, types.values(), given)))

        known, counts = FIELDS[name_of(ctype)], dict[str, int]()
        split_options(given, name_of(ctype))
        struct = self.new(ffi.getctype(ctype, "*"), [ffi.sizeof(ctype)])
        for name, (default, count) in known.items():
            x = default if given.get(name) is None else given[name]
            if count and x is not None:
                x = list(x.values() if isinstance(x, Mapping) else x)
                if counts.setdefault(count, len(x)) != len(x):
                    raise invalid(f"{name} has {len(x)} elements, but the list that it goes with has {counts[count]}")
                setattr(struct, count, len(x))
            setattr(struct, name, self.convert(types[name], x))
        return struct

    def of(self, function: Any, arguments: tuple[Any, ...]) -> list[Any]:
        return list(map(self.convert, ffi.typeof(function).args, arguments))


def split_options(options: Mapping[str, Any], *structs: str) -> list[dict[str, Any]]:
    """Each option goes to the first struct that has it."""
    parts: list[dict[str, Any]] = [{} for _ in structs]
    for name, x in options.items():
        part = next((part for part, struct in zip(parts, structs, strict=True) if name in FIELDS[struct]), None)
        if part is None:
            raise invalid(f"there is no option {name!r}; there are {', '.join(n for s in structs for n in FIELDS[s])}")
        part[name] = device_word(x) if name == "device" and x is not None else x
    return parts


def as_python(x: Any) -> Any:
    """A struct that the library has filled in, as a dict. A list's count is in the field named like it: layer_count."""
    ctype = ffi.typeof(x) if isinstance(x, ffi.CData) else None
    if ctype is None or ctype.kind != "struct":
        return x if ctype is None else text(x) if x else None

    found: dict[str, Any] = {}
    for name, field in ctype.fields:
        own, count = getattr(x, name), getattr(x, name.removesuffix("s") + "_count", None)
        if field.type.kind == "enum":
            found[name] = next(word for word, number in words_of(field.type).items() if number == own)
        elif name != "size" and not name.endswith("_count"):
            found[name] = as_python(own) if count is None else [as_python(own[i]) for i in range(count)]
    return found


def failure(error: Any) -> Exception:
    return error_of(error.status, ffi.string(error.message))


def checked(function: Any, *arguments: Any) -> Any:
    """Calls a function whose last parameter is a kn_error, and raises that if it gives NULL or false."""
    converted, error = Arguments(), ffi.new("kn_error *")
    result = function(*converted.of(function, arguments), error)
    if not result:
        raise failure(error)
    return result


def plain(function: Any, *arguments: Any) -> Any:
    """Calls a function that cannot fail."""
    converted = Arguments()
    return function(*converted.of(function, arguments))


def owned(handle: Any, free: Any) -> Any:
    if not handle:
        raise error_of(lib.KN_ERROR_MEMORY, b"out of memory")
    return ffi.gc(handle, free)


def graph_names(graph: Any, role: int) -> list[str]:
    return [text(lib.kn_graph_name(graph, role, i)) for i in range(lib.kn_graph_count(graph, role))]

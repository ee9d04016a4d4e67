"""Kiln: a tensor graph compiler.

    @kiln.jit
    def step(x, y):
        loss = ((kiln.linear(x, "line", 1) - y) ** 2).mean()
        return kiln.adam(loss, 0.1)

Functions of arrays compile with jit, and transform with grad, vmap and scan. Session runs a model file; load and
from_torch give a model to build on or to train; export writes an object file that needs no Kiln.
"""

# ruff: noqa: F401, F403, I001
from math import e as e, inf as inf, nan as nan, pi as pi

from numpy import bool_ as bool_, complex64 as complex64, complex128 as complex128, newaxis as newaxis
from numpy import float16 as float16, float32 as float32, float64 as float64
from numpy import int8 as int8, int16 as int16, int32 as int32, int64 as int64
from numpy import uint8 as uint8, uint16 as uint16, uint32 as uint32, uint64 as uint64

from kiln.ops import *
from kiln._numpy import *
from kiln._numpy_math import *
from kiln._derivatives import *
from kiln._control import *
from kiln._variables import *
from kiln._onnxruntime import *

from kiln import _compiled as _compiled
from kiln import _library as _library
from kiln import ops as ops
from kiln import tree as tree
from kiln._errors import Error as Error
from kiln._errors import FileError as FileError
from kiln._errors import FormatError as FormatError
from kiln._errors import InvalidError as InvalidError
from kiln._errors import OutOfMemoryError as OutOfMemoryError
from kiln._errors import RunError as RunError
from kiln._errors import UnsupportedError as UnsupportedError
from kiln._indexing import OPEN as OPEN
from kiln._jit import Function as Function
from kiln._jit import export as export
from kiln._jit import jit as jit
from kiln._jit import seed as seed
from kiln._lengths import Length as Length
from kiln._model import Model as Model
from kiln._model import load as load
from kiln._model import quantize_model as quantize_model
from kiln._session import InferenceSession as InferenceSession
from kiln._session import Session as Session
from kiln._torch import TorchModel as TorchModel
from kiln._torch import from_torch as from_torch
from kiln._value import Value as Value
from kiln._weights import Weights as Weights

__version__ = _library.VERSION


def __getattr__(name: str) -> type:
    if name != "bfloat16":
        raise AttributeError(f"module 'kiln' has no attribute {name!r}")
    return _library.dtype_of(_library.lib.KN_BF16).type

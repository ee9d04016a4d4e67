"""What a jitted function computes with: an array's operators and methods, which add to the graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

import kiln
import kiln._numpy as forms
import kiln._numpy_math as maths
import kiln.ops as ops
from kiln._errors import invalid
from kiln._indexing import At, indexed
from kiln._trace import Dims, Node, Operand

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

Binary = Callable[["Value", Operand], "Value"]

# These C ops are NumPy's functions of the same names.
LIKE_NUMPY = """abs add all any argmax argmin argsort broadcast_to ceil cholesky conj cos cosh det exp expm1 floor hypot
imag isinf isnan log log10 log1p log2 logaddexp matmul max maximum mean min minimum mod outer prod real reciprocal
reshape sign sin sinh solve sort sqrt square stack sum tan tanh tile trunc where fft ifft rfft irfft""".split()
PROPERTIES = {np.shape: "shape", np.ndim: "ndim", np.size: "size"}


def operator_pair(op: Binary) -> tuple[Binary, Binary]:
    return lambda self, other: op(self, other), lambda self, other: op(other, self)  # type: ignore[arg-type]


def own_form(function: Any) -> Any:
    """Kiln's function for one of NumPy's, or None. np.emath, np.linalg and SciPy use some names for other things."""
    name = function.__name__
    modules = (np,) if name in ("trace", "diagonal") else (np, np.fft, np.linalg)
    is_numpys = any(getattr(module, name, None) is function for module in modules)
    return getattr(kiln, name) if is_numpys and name in (*forms.__all__, *maths.__all__, *LIKE_NUMPY) else None


class Value(Node):
    """A tensor inside a jitted function. It has a type and a shape, but no elements until the program runs."""

    __slots__ = ()
    __module__ = "kiln"

    __add__, __radd__ = operator_pair(ops.add)
    __sub__, __rsub__ = operator_pair(ops.sub)
    __mul__, __rmul__ = operator_pair(ops.mul)
    __truediv__, __rtruediv__ = operator_pair(ops.div)
    __floordiv__, __rfloordiv__ = operator_pair(ops.floor_div)
    __mod__, __rmod__ = operator_pair(ops.mod)
    __pow__, __rpow__ = operator_pair(ops.pow)
    __matmul__, __rmatmul__ = operator_pair(ops.matmul)
    __and__, __rand__ = operator_pair(ops.and_)
    __or__, __ror__ = operator_pair(ops.or_)
    __xor__, __rxor__ = operator_pair(ops.xor)
    __lshift__, __rlshift__ = operator_pair(ops.shift_left)
    __rshift__, __rrshift__ = operator_pair(ops.shift_right)
    __lt__, __gt__ = operator_pair(ops.lt)
    __le__, __ge__ = operator_pair(ops.le)
    __neg__, __abs__, __invert__ = ops.neg, ops.abs, ops.not_

    sum, mean, prod, max, min, any, all = ops.sum, ops.mean, ops.prod, ops.max, ops.min, ops.any, ops.all
    argmax, argmin, argsort, conj = ops.argmax, ops.argmin, ops.argsort, ops.conj
    var, std, clip, round = maths.var, maths.std, maths.clip, maths.round  # type: ignore[has-type]
    cumsum, cumprod, dot, trace = maths.cumsum, maths.cumprod, maths.dot, maths.trace  # type: ignore[has-type]
    take, squeeze, repeat, diagonal = forms.take, forms.squeeze, forms.repeat, forms.diagonal  # type: ignore[has-type]
    swapaxes = ops.transpose
    real, imag = property(ops.real), property(ops.imag)

    def __eq__(self, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else ops.eq(self, other)

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else ops.ne(self, other)

    def __hash__(self) -> int:
        return id(self)

    def __pos__(self) -> Value:
        return self

    copy = __copy__ = __pos__

    def __repr__(self) -> str:
        return f"Value({self.dtype}{list(self.bounds)})"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Value:
        return forms.transpose(self)

    @property
    def mT(self) -> Value:
        return ops.transpose(self, -1, -2)

    @property
    def at(self) -> At:
        """x.at[index].set(values) and x.at[index].add(values) give x with those elements changed."""
        return At(self)

    def astype(self, dtype: DTypeLike) -> Value:
        return ops.cast(self, dtype)

    def reshape(self, *shape: Dims) -> Value:
        return ops.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Value:
        return forms.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def ravel(self) -> Value:
        return ops.flatten(self)

    flatten = ravel

    def __getitem__(self, index: Any) -> Value:
        return indexed(self, index)

    def __setitem__(self, index: Any, values: Any) -> NoReturn:
        raise invalid("values do not change; write x = x.at[index].set(values)")

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a scalar has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Value]:
        return (self[i] for i in range(len(self)))

    def _refuse(self, way_out: str) -> NoReturn:
        raise invalid(f"{self} has no elements while its function is being traced; {way_out}")

    def __bool__(self) -> NoReturn:
        self._refuse("branch with kiln.where or kiln.cond, or make the argument static")

    def __index__(self) -> NoReturn:
        self._refuse("an argument that gives a size or a count has to be in static_argnums or static_argnames")

    def __float__(self) -> NoReturn:
        self._refuse("return it, or if it is an op's setting, make the argument static")

    def item(self) -> NoReturn:
        self._refuse("return it, or watch it with kiln.tap")

    def __format__(self, form: str) -> str:
        return self.item() if form else repr(self)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        self._refuse("use Kiln's functions on it, and kiln.asarray on an array that it indexes")

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **keywords: Any) -> Any:
        own = own_form(ufunc)
        return own(*operands) if own and method == "__call__" and not keywords else NotImplemented

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        if function in PROPERTIES and len(arguments) == 1 and not keywords:
            return getattr(self, PROPERTIES[function])
        own = own_form(function)
        return own(*arguments, **keywords) if own else NotImplemented

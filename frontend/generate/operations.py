"""What C++ and Python make of an op's declaration. An op whose parameters all have one of the kinds below is wrapped
with no further edit. The few others, which take functions or fill arrays, are written by hand."""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto

from headers import Function, Header, Options, Variable


class Kind(Enum):
    GRAPH = auto()
    VALUE = auto()
    LIST = auto()  # a count and an array
    TEXT = auto()
    INTEGER = auto()
    REAL = auto()
    FLAG = auto()
    DTYPE = auto()
    SHAPE = auto()
    CHOICE = auto()  # another enum
    OPTIONS = auto()
    RESULT = auto()  # a further one, through a pointer
    OTHER = auto()


KINDS = {
    "kn_graph *": Kind.GRAPH,
    "kn_value ": Kind.VALUE,
    "kn_value *": Kind.RESULT,
    "const char *": Kind.TEXT,
    "int ": Kind.INTEGER,
    "int64_t ": Kind.INTEGER,
    "uint64_t ": Kind.INTEGER,
    "size_t ": Kind.INTEGER,
    "double ": Kind.REAL,
    "float ": Kind.REAL,
    "bool ": Kind.FLAG,
    "kn_dtype ": Kind.DTYPE,
    "kn_shape ": Kind.SHAPE,
}

# C has no default arguments. These are NumPy's and PyTorch's, by a parameter's name or by "op.name". They apply from
# the last parameter backwards, for as long as there is one.
DEFAULTS = {
    "keep": "false",
    "sample": "false",
    "descending": "false",
    "unit_diagonal": "false",
    "bias": "NULL",
    "offset": "NULL",
    "position": "NULL",
    "options": "NULL",
    "eps": "1e-5",
    "diagonal": "0",
    "warmup": "0",
    "centred": "true",
    "batch_norm.momentum": "0.1",
    "batch_norm_with.momentum": "0.1",
    "binary_cross_entropy.eps": "0.0",
    "layer_norm_with.weight": "NULL",
    "rms_norm_with.weight": "NULL",
    "dequantize_linear.zero_point": "NULL",
    "gradient_norm.pattern": "NULL",
    "cosine_schedule.last": "0.0",
    "mean_cross_entropy.ignored": "-100",
    "run_count.name": '"step"',
    "leaky_relu.slope": "0.01",
    "elu.alpha": "1.0",
    "uniform.lo": "0.0",
    "uniform.hi": "1.0",
    "normal.mean": "0.0",
    "normal.deviation": "1.0",
    "allclose.relative": "1e-5",
    "allclose.absolute": "1e-8",
    "arange.step": "1",
    "slice.step": "1",
    "pad.value": "0.0",
    "flatten.first": "0",
    "flatten.last": "-1",
    "one_hot.dtype": "KN_F32",
    **{f"{op}.axis": "0" for op in ("concat", "stack", "gather")},
    **{f"{op}.axis": "-1" for op in ("softmax", "log_softmax", "categorical", "sort", "argsort", "topk")},
    **{f"{op}.axis": "-1" for op in ("fft", "ifft", "rfft", "irfft")},
    **{f"{op}.length": "0" for op in ("fft", "ifft", "rfft", "irfft", "istft")},
}


@dataclass
class Parameter:
    kind: Kind
    variable: Variable
    count: Variable | None = None  # of a list
    options: Options | None = None

    @property
    def name(self) -> str:
        return self.variable.name


@dataclass
class Operation:
    function: Function
    passed: list[Parameter]  # in C's order
    shown: list[Parameter]  # in the wrapper's order, without the further results

    @property
    def name(self) -> str:
        return self.function.name.removeprefix("kn_")

    @property
    def results(self) -> list[Parameter]:
        return [p for p in self.passed if p.kind == Kind.RESULT]


def is_count(variable: Variable) -> bool:
    return variable.type == "int " and variable.name.endswith("count")


class Interface:
    """The headers' ops and option structs."""

    def __init__(self, headers: list[Header]) -> None:
        self.enums = [name for header in headers for name in header.enums]
        declared = "".join(header.declarations for header in headers)
        structs = [options for header in headers for options in header.options]
        self.options = {s.name: s for s in structs if f"const {s.name} *" in declared}  # the others are only results
        self.functions = [function for header in headers for function in header.functions if function.is_op]
        self.operations = [op for function in self.functions if (op := self.operation(function))]

    def options_of(self, variable: Variable) -> Options | None:
        pointed_to = re.fullmatch(r"const (\w+) \*", variable.type)
        return self.options.get(pointed_to[1]) if pointed_to else None

    def parameters(self, variables: list[Variable]) -> list[Parameter]:
        """Each count is folded into the arrays that follow it."""
        found: list[Parameter] = []
        count = None
        for variable, following in zip(variables, [*variables[1:], None], strict=False):
            if count and self.is_array(variable):
                found.append(Parameter(Kind.LIST, variable, count, self.options_of(variable)))
            elif is_count(variable) and following and self.is_array(following):
                count = variable
            else:
                count = None
                found.append(Parameter(self.kind_of(variable), variable, options=self.options_of(variable)))
        return found

    def is_array(self, variable: Variable) -> bool:
        elements = ("kn_value", "int", "int64_t", "double", "char *const", "kn_tensor", "kn_onnx_dim", "kn_onnx_range")
        element = variable.type.removeprefix("const ").removesuffix(" *")
        is_listable = element in elements or (element in self.options and not element.endswith("_options"))
        return variable.type.startswith("const ") and is_listable

    def kind_of(self, variable: Variable) -> Kind:
        if variable.type in KINDS:
            return KINDS[variable.type]
        if variable.type.strip() in self.enums:
            return Kind.CHOICE
        return Kind.OPTIONS if self.options_of(variable) else Kind.OTHER

    def operation(self, function: Function) -> Operation | None:
        passed = self.parameters([replace(variable) for variable in function.parameters])
        kinds = [p.kind for p in passed]
        counts = [p.count.name for p in passed if p.count]
        fills_array = Kind.RESULT in kinds and any(is_count(variable) for variable in function.parameters)
        if Kind.OTHER in kinds or fills_array or len(set(counts)) < len(counts):
            return None

        op = Operation(function, passed, [p for p in passed if p.kind != Kind.RESULT])
        if Kind.GRAPH in kinds or Kind.SHAPE in kinds:  # a new tensor's type comes last, as in NumPy
            op.shown.sort(key=lambda p: p.kind == Kind.DTYPE)
            if op.shown[-1].kind == Kind.DTYPE:
                op.shown[-1].variable.default = "KN_F32"
        for p in reversed(op.shown):
            p.variable.default = p.variable.default or DEFAULTS.get(f"{op.name}.{p.name}", DEFAULTS.get(p.name))
            if not p.variable.default:
                break
        return op

"""The rows of the table of single ops, and their ONNX files."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import quadrotor
from case import FOLDER, Case, Files
from op_table import OPS, Op
from operands import Operand, normal
from suite import Array, Tensors

SIZES = ("small", "large", "other")  # the last is held out


@dataclass
class SizedOp:
    op: Op
    size: str
    operands: list[Operand]

    def draw(self) -> list[Array]:
        """The same in every process."""
        random = np.random.default_rng(0)
        return [operand.draw(random) for operand in self.operands]

    def write(self, path: Path) -> Tensors:
        import onnx
        from onnx import helper

        nodes = onnx.parser.parse_graph(f"op () => () {{ {self.op.nodes} }}").node
        computed = {name for node in nodes for name in node.output}
        names = dict.fromkeys(name for node in nodes for name in node.input if name and name not in computed)
        values = dict(zip(names, self.draw(), strict=True))
        inputs = {name: values[name] for name, x in zip(names, self.operands, strict=True) if x.kind == "input"}

        graph = helper.make_graph(
            nodes,
            "op",
            [
                helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for k, x in inputs.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in nodes[-1].output],
            [onnx.numpy_helper.from_array(value, name) for name, value in values.items() if name not in inputs],
        )
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", self.op.opset)])
        onnx.save(onnx.shape_inference.infer_shapes(model, strict_mode=True), path)
        return inputs


def sized_ops() -> dict[str, SizedOp]:
    return {
        f"{name}_{size}": SizedOp(op, size, [x if isinstance(x, Operand) else normal(*x) for x in operands])
        for name, op in OPS.items()
        for size, operands in zip(SIZES, op.sizes, strict=False)
    }


def case(name: str, row: SizedOp) -> Case:
    """Its files are written every time, since PyTorch draws its operands from the table as it is now."""
    files = Files(name, FOLDER / "ops")
    commands = {"kiln": files.load_command(), "onnxruntime": files.load_command()}
    if row.op.torch:
        commands["torch"] = ["op", name]
    title = ", ".join(operand.text for operand in row.operands)
    return Case(
        files, title, partial(files.write, row.write), commands, row.size == "other", row.size, row.op.tolerance
    )


def jacobian_case(size: str, steps: int) -> Case:
    files = Files(f"jacobian_{size}", FOLDER / "ops")
    commands = {"kiln": files.load_command("jacobian", "z", "jacobian"), "casadi": ["op", str(steps)]}
    make = partial(files.write_once, partial(quadrotor.write, steps))
    return Case(files, f"a quadrotor, {steps} of RK4's steps, f64", make, commands, size=size)


def cases() -> list[Case]:
    return [
        *(case(name, row) for name, row in sized_ops().items()),
        jacobian_case("small", 1),
        jacobian_case("large", 4),
    ]

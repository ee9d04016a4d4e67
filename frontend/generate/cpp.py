"""kiln/cpp/ops.hpp: a class with setters for each option struct, and a function for each op."""

from headers import Options
from operations import Interface, Kind, Operation, Parameter

KEYWORDS = {"and", "or", "xor", "not", "while", "extern", "new", "delete", "class", "this", "default", "register"}
OWN_NAMES = {"at", "call"}

TYPES = {
    Kind.GRAPH: "kn_graph *",
    Kind.TEXT: "const Text &",
    Kind.FLAG: "Flag ",
    Kind.SHAPE: "Shape ",
}
ELEMENTS = {"const kn_value *": "Value", "const char *const *": "std::string"}
DEFAULTS = {"NULL": "{}"}


def identifier(name: str) -> str:
    return name + "_" if name in KEYWORDS else name


def class_name(options: Options) -> str:
    return options.name.removeprefix("kn_").title().replace("_", "")


def declared_type(p: Parameter, takes_numbers: bool) -> str:
    if p.kind == Kind.VALUE:
        return "Operand " if takes_numbers else "Value "
    if p.kind == Kind.LIST:
        plain = p.variable.type.removeprefix("const ").removesuffix(" *")
        return f"const std::vector<{class_name(p.options) if p.options else ELEMENTS.get(p.variable.type, plain)}> &"
    if p.options:
        return f"const {class_name(p.options)} &"
    return TYPES.get(p.kind, p.variable.type)


def setter_body(p: Parameter, fields: list[Parameter]) -> str:
    field = f"raw_.{p.name}"
    if p.count:
        first, *others = [other for other in fields if other.count is p.count]
        if p is not first:
            return f"set_parallel_list({field}, raw_.{p.count.name}, given);"
        return f"set_list({field}, raw_.{p.count.name}, given);" + "".join(f" raw_.{o.name} = nullptr;" for o in others)

    forms = {Kind.VALUE: "given.get()", Kind.TEXT: "kept_copy(given).get()", Kind.OPTIONS: "kept_copy(given).get()"}
    return f"{field} = {forms.get(p.kind, 'given')};"


def options_class(interface: Interface, options: Options) -> str:
    name, fields = class_name(options), interface.parameters([field for field in options.fields if field.name])
    lines = [f"struct {name} : detail::Options<{options.name}> {{", f"    {name}() : Options({options.macro}) {{}}"]
    for p in fields:
        if p.variable.comment:
            lines.append(f"    /* {p.variable.comment} */")
        setter = f"{name} &{identifier(p.name)}({declared_type(p, False)}given)"
        lines.append(f"    {setter} {{ {setter_body(p, fields)} return *this; }}")
    return "\n".join([*lines, "};\n"])


def local(p: Parameter) -> str:
    return p.name + "_" if p.name in KEYWORDS | OWN_NAMES else p.name


def argument(p: Parameter) -> str:
    name = local(p)
    forms = {
        Kind.VALUE: f"call({name})",
        Kind.LIST: f"static_cast<int>({name}.size()), detail::raw_list({name}).data()",
        Kind.TEXT: f"{name}.get()",
        Kind.OPTIONS: f"{name}.get()",
        Kind.RESULT: f"&{name}",
    }
    return forms.get(p.kind, name)


def function(op: Operation) -> str:
    values = [local(p) for p in op.shown if p.kind == Kind.VALUE]
    declared = []
    for p in op.shown:
        default = p.variable.default
        suffix = f" = {DEFAULTS.get(default, default)}" if default else ""
        declared.append(declared_type(p, len(values) > 1) + local(p) + suffix)

    lists = [local(p) for p in op.shown if p.variable.type == "const kn_value *"]
    graphs = [local(p) for p in op.shown if p.kind == Kind.GRAPH]
    result = f"call.done(({op.function.name})({', '.join(argument(p) for p in op.passed)}))"
    body = [f"detail::Call call({', '.join(['at', *(graphs or values + lists)])});"]
    body += [f"kn_value {local(p)} = nullptr;" for p in op.results]
    if op.results:
        body.append(f"Value first = {result};")
        result = f"{{first, {', '.join(f'Value({local(p)})' for p in op.results)}}}"

    returned = f"std::array<Value, {1 + len(op.results)}>" if op.results else "Value"
    head = f"{identifier(op.name.removesuffix('_over'))}({', '.join([*declared, 'Where at = Where::here()'])})"
    lines = "".join(f"    {line}\n" for line in [*body, f"return {result};"])
    return f"/* {op.function.comment} */\ninline {returned} {head} {{\n{lines}}}\n"


def ops_header(interface: Interface) -> str:
    classes = [options_class(interface, options) for options in interface.options.values()]
    return "\n".join(
        [
            "/* Written by the build, from the C headers. Include <kiln/kiln.hpp>. */",
            '#pragma once\n#include "kiln/cpp/options.hpp"\n\nnamespace kn {\n',
            *classes,
            *(function(op) for op in interface.operations),
            "} // namespace kn\n",
        ]
    )

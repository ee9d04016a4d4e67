"""kiln/locations.h. Each function that returns a value gets its caller's place, and each that takes one gets a twin
whose parameters refuse a C number. locations.h.in says how."""

from pathlib import Path

from headers import Function, Header

TEMPLATE = Path(__file__).with_name("locations.h.in")
LEFT_ALONE = ("kn_located", "kn_graph_find")


def values_of(function: Function) -> int:
    return sum(p.type == "kn_value " for p in function.parameters)


def twin(function: Function) -> str:
    declared, passed = [], []
    for p in function.parameters:
        is_value = p.type == "kn_value "
        declared.append(("kn_value_not_a_number " if is_value else p.type) + p.name)
        passed.append(p.name + (".value" if is_value else ""))
    call = f"{'' if function.result == 'void ' else 'return '}({function.name})({', '.join(passed)})"
    return f"KN_TWIN {function.result}{function.name}_checked({', '.join(declared)}) {{ {call}; }}\n"


def operands(function: Function, header: Header) -> str:
    """Where a number is the likeliest slip and no operand is optional, 0 does not pass for NULL."""
    count = values_of(function)
    is_arithmetic = header.path.name == "ops.h" or function.name.endswith("_assign")
    if is_arithmetic and count == len(function.parameters) and count in (2, 3):
        return f"KN_{'TWO' if count == 2 else 'THREE'}_OPERANDS(__VA_ARGS__)"
    return "__VA_ARGS__"


def macro(function: Function, header: Header) -> str:
    call = f"{function.name}(__VA_ARGS__)"
    if values_of(function):
        call = f"KN_CHECKED({function.name})({operands(function, header)})"
    if function.is_op:
        call = f"kn_located({call}, __FILE__, __LINE__)"
    return f"#define {function.name}(...) {call}\n"


def locations_header(headers: list[Header]) -> str:
    macros, twins = "", ""
    for header in sorted(headers, key=lambda h: h.path.name):
        for function in header.functions:
            if function.name in LEFT_ALONE:
                continue
            if function.is_op or values_of(function):
                macros += macro(function, header)
            if values_of(function):
                twins += twin(function)
    return TEMPLATE.read_text(encoding="utf-8").replace("@macros@", macros).replace("@twins@", twins)

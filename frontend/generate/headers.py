"""Reads the public headers. Everything that is generated from them, for C, C++, Python and the manual, starts here."""

import re
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = [ROOT / "runtime" / "include" / "kiln", ROOT / "frontend" / "include" / "kiln"]

COMMENT = r"/\*(?:(?!\*/).)*\*/"
PIECE = re.compile(
    rf"^/\* ---- (?P<section>(?:(?!\*/).)*?) ----\s*\*/"
    rf"|(?:^(?P<comment>{COMMENT})\n)?^(?:KN_API (?P<function>[^;]*);"
    rf"|(?P<definition>typedef struct \w+ \{{.*?^\}} \w+;(?:\n(?:#define|typedef kn_| )[^\n]*)*"
    rf"|typedef \w+ \(\*[^;]*;|#define KN_\w+ [^\n]*))",
    re.S | re.M,
)


@dataclass
class Variable:
    """A parameter or a field. Its type is spelled so that the name can follow: "int ", "const char *"."""

    type: str
    name: str
    comment: str = ""
    default: str | None = None  # as C spells it


@dataclass
class Function:
    result: str
    name: str
    parameters: list[Variable]
    comment: str

    @property
    def is_op(self) -> bool:
        return self.result == "kn_value " and self.name != "kn_located"

    @property
    def signature(self) -> str:
        return f"{self.name}({', '.join(p.type + p.name for p in self.parameters) or 'void'})"


@dataclass
class Options:
    """A struct that starts from a KN_..._DEFAULTS macro. The fields are those after its size, padding apart."""

    name: str
    macro: str
    fields: list[Variable]


@dataclass
class Section:
    title: str


@dataclass
class Definition:
    """A type or a macro, as it is written."""

    text: str


@dataclass
class Header:
    path: Path
    comment: str
    includes: list[str]
    declarations: str  # plain C, without comments and directives
    pieces: list[Function | Section | Definition] = field(default_factory=list)
    options: list[Options] = field(default_factory=list)

    @property
    def functions(self) -> list[Function]:
        return [piece for piece in self.pieces if isinstance(piece, Function)]

    @property
    def enums(self) -> list[str]:
        return re.findall(r"typedef enum (\w+)", self.declarations)


def words(comment: str) -> str:
    """A comment on one line, without its marks."""
    return " ".join(re.sub(r"^/\*|\*/$|\n *\*(?!/)", " ", comment).split())


def split_list(text: str) -> list[str]:
    """Splits at the commas that no bracket encloses."""
    items, depth = [""], 0
    for letter in text:
        depth += (letter in "({") - (letter in ")}")
        if letter == "," and depth == 0:
            items.append("")
        else:
            items[-1] += letter
    return [" ".join(item.split()) for item in items]


def read_variable(text: str) -> Variable:
    """An array or a pointer to a function gets a type that nothing wraps."""
    plain = re.fullmatch(r"(.*[ *])(\w+)", text)
    return Variable(plain[1], plain[2]) if plain else Variable(text, "")


def read_function(text: str, comment: str) -> Function:
    found = re.fullmatch(r"(.*?[ *])(kn_\w+)\((.*)\)", " ".join(text.split()))
    if not found:
        raise SystemExit(f"cannot read the declaration: {text}")
    parameters = [] if found[3] == "void" else [read_variable(item) for item in split_list(found[3])]
    return Function(found[1], found[2], parameters, comment)


def read_fields(body: str) -> list[Variable]:
    fields = []
    for line in re.finditer(rf"(?P<above>{COMMENT})?\s*(?P<text>[^;/]+);(?: *(?P<beside>{COMMENT}))?", body, re.S):
        first, *others = split_list(line["text"])
        variable = read_variable(first)
        variable.comment = words(line["beside"] or line["above"] or "")
        fields.append(variable)
        for other in others:
            fields.append(read_variable(variable.type.rstrip("*") + other))
            fields[-1].comment = variable.comment
    return fields


def read_options(source: str) -> list[Options]:
    found = []
    joined = source.replace("\\\n", " ")
    for macro, name, values in re.findall(r"^#define (KN_\w+_DEFAULTS)\s+\{sizeof\((\w+)\),(.*)\}", joined, re.M):
        struct = re.search(rf"typedef struct {name} \{{(.*?)^\}} {name};", source, re.S | re.M)
        if not struct:
            raise SystemExit(f"cannot find the struct of {macro}")
        fields = read_fields(struct[1])[1:]
        for variable, value in zip(fields, split_list(values), strict=True):
            variable.default = value
        found.append(Options(name, macro, fields))
    return found


def plain_declarations(source: str) -> str:
    text = re.sub(rf"{COMMENT}|//[^\n]*", "", source.replace("\\\n", " "), flags=re.S)
    text = re.sub(r"^#ifdef __cplusplus.*?^#(else|endif)", "", text, flags=re.S | re.M)
    text = re.sub(r"^#(?!define \w+ +\d+ *$).*", "", text, flags=re.M)
    return re.sub(r"\n\s*\n", "\n", text.replace("KN_API ", ""))


def read_header(path: Path) -> Header:
    source = path.read_text(encoding="utf-8")
    opening = re.match(COMMENT, source, re.S)
    includes = re.findall(r'^#include "kiln/(\w+\.h)"', source, re.M)
    header = Header(path, words(opening[0]) if opening else "", includes, plain_declarations(source))
    header.options = read_options(source)

    for piece in PIECE.finditer(source):
        if piece["section"]:
            header.pieces.append(Section(words(piece["section"])))
        elif piece["function"]:
            header.pieces.append(read_function(piece["function"], words(piece["comment"] or "")))
        else:
            header.pieces.append(Definition(piece[0]))

    if len(header.functions) != len(re.findall(r"^KN_API ", source, re.M)):
        raise SystemExit(f"cannot read every declaration of {path}")
    return header


def read_headers() -> list[Header]:
    """The parts of kiln.h, each after those that it includes."""
    paths = {path.name: path for folder in FOLDERS for path in folder.glob("*.h")}
    ordered: dict[str, Header] = {}

    def add(name: str) -> None:
        if name in paths and name not in ordered:
            header = read_header(paths[name])
            for included in header.includes:
                add(included)
            ordered[name] = header

    add("kiln.h")
    return list(ordered.values())

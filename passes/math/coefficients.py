"""Derives the constants and polynomials in coefficients.h. Needs mpmath.

python3 passes/math/coefficients.py > passes/math/coefficients.h
"""

from collections.abc import Callable

import mpmath as mp

mp.mp.prec = 1400  # more than the longest stretch of 2 / pi
Function = Callable[[mp.mpf], mp.mpf]
SIGNIFICANT_BITS = (24, 53)


def rounded(value: mp.mpf, bits: int) -> mp.mpf:
    with mp.workprec(bits):
        return +value


def fit(f: Function, weight: Function, low: mp.mpf, high: mp.mpf, count: int, bits: int) -> list[mp.mpf]:
    """Weighted least squares on Chebyshev nodes, which is close to minimax.

    Each coefficient is rounded before the higher ones are fitted, so that they make up for its rounding.
    """
    nodes = [(low + high + (high - low) * mp.cospi((i + 0.5) / (4 * count))) / 2 for i in range(4 * count)]
    weights = [weight(x) for x in nodes]
    rest = [f(x) for x in nodes]
    terms = []
    for first in range(count):
        basis = mp.matrix([[w * x**k for k in range(first, count)] for x, w in zip(nodes, weights, strict=True)])
        wanted = mp.matrix([w * y for w, y in zip(weights, rest, strict=True)])
        terms.append(rounded(mp.lu_solve(basis.T * basis, basis.T * wanted)[0], bits))
        rest = [y - terms[-1] * x**first for x, y in zip(nodes, rest, strict=True)]
    return terms


def parts(value: mp.mpf, widths: list[int]) -> list[mp.mpf]:
    """Short pieces that sum to `value`, so that their products with small integers are exact."""
    pieces: list[mp.mpf] = []
    for bits in widths:
        pieces.append(rounded(value - sum(pieces), bits))
    return pieces


def parts_on_grids(value: mp.mpf, places: list[int], bits: int) -> list[mp.mpf]:
    """Pieces that end at the given binary places, then the rest in full precision."""
    pieces: list[mp.mpf] = []
    for place in places:
        pieces.append(mp.nint((value - sum(pieces)) * 2**place) / 2**place)
    return [*pieces, rounded(value - sum(pieces), bits)]


def emit_two_over_pi(words: int) -> None:
    bits = int(mp.floor(2 / mp.pi * 2 ** (32 * (words - 1))))
    print("\n/* 2 / pi in words of 32 bits, the first of them before the point */")
    print("static const uint32_t TWO_OVER_PI_WORDS[] = {")
    digits = [f"0x{bits >> (32 * i) & 0xFFFFFFFF:08x}," for i in reversed(range(words))]
    for start in range(0, words, 8):
        print("    " + " ".join(digits[start : start + 8]))
    print("};")


def emit(name: str, comment: str, by_precision: list[list[mp.mpf]]) -> None:
    print(f"\n/* {comment} */\nstatic const polynomial {name}[] = {{")
    for terms in by_precision:
        print(f"    {{{len(terms)}, (const double[]){{")
        for start in range(0, len(terms), 4):
            print("        " + " ".join(float(term).hex() + "," for term in terms[start : start + 4]))
        print("    }},")
    print("};")


def emit_fit(
    name: str, comment: str, f: Function, weight: Function, span: tuple[float, float], counts: tuple[int, int]
) -> None:
    low, high = map(mp.mpf, span)
    emit(name, comment, [fit(f, weight, low, high, n, bits) for n, bits in zip(counts, SIGNIFICANT_BITS, strict=True)])


def main() -> None:
    print("/* Written by coefficients.py. Each pair is for f32, then f64. */")
    print('#pragma once\n#include "passes/math/math.h"\n// clang-format off')
    emit("LN2_PARTS", "ln 2", [parts(mp.ln2, [12, 24]), parts(mp.ln2, [40, 53])])
    emit("HALF_PI_PARTS", "pi / 2", [parts(mp.pi / 2, [bits] * 3) for bits in SIGNIFICANT_BITS])
    emit(
        "HALF_PI_SHORT_PARTS",
        "pi / 2, for targets that round their products",
        [parts_on_grids(mp.pi / 2, [11, 24, 37], 24), parts_on_grids(mp.pi / 2, [25, 53, 85], 53)],
    )
    emit_two_over_pi(39)
    emit("TWO_THIRDS_PARTS", "2 / 3", [parts(mp.mpf(2) / 3, [bits] * 2) for bits in SIGNIFICANT_BITS])
    emit_fit("EXP_TAIL", "(exp(r) - 1 - r) / r^2", lambda r: (mp.expm1(r) - r) / r**2, abs, (-0.347, 0.347), (5, 11))
    emit_fit("EXP2_SLOPE", "(2^r - 1) / r", lambda r: mp.expm1(r * mp.ln2) / r, lambda r: 1, (-0.5, 0.5), (6, 12))
    emit_fit(
        "ATANH_TAIL",
        "(2 atanh(s) / s - 2) / s^2, in s^2",
        lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z,
        abs,
        (0, 0.0295),
        (3, 7),
    )
    emit_fit(
        "ATANH_FAR_TAIL",
        "(2 atanh(s) / s - 2 - 2 s^2 / 3) / s^4, in s^2",
        lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2 - 2 * z / 3) / z**2,
        lambda z: z**2,
        (0, 0.0295),
        (3, 8),
    )
    emit_fit(
        "ATAN_TAIL",
        "(atan(t) / t - 1) / t^2, in t^2",
        lambda z: (mp.atan(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        abs,
        (0, 1),
        (8, 20),
    )
    emit_fit(
        "SIN_TAIL",
        "(sin(r) / r - 1) / r^2, in r^2",
        lambda z: (mp.sinc(mp.sqrt(z)) - 1) / z,
        abs,
        (0, 0.62),
        (3, 6),
    )
    emit_fit("COS_TAIL", "(cos(r) - 1) / r^2, in r^2", lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, abs, (0, 0.62), (4, 7))
    emit(
        "LOG_ERFC",
        "-log2(erfc(x)) / x - 1, up to where erf rounds to 1",
        [
            fit(
                lambda x: -mp.log(mp.erfc(x), 2) / x - 1,
                lambda x: x * mp.erfc(x) / mp.erf(x),
                mp.mpf(0),
                end,
                count,
                bits,
            )
            for end, count, bits in ((4, 8, 24), (6, 24, 53))
        ],
    )
    print("// clang-format on")


if __name__ == "__main__":
    main()

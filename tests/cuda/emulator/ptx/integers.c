/* What the integer, bit and predicate instructions compute. */
#include "ptx/computations.h"

/* The ISA leaves the result of a division by zero open. This one is unlikely to pass for right. */
#define UNSPECIFIED 0xdeadbeefdeadbeefU

static inline uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline int64_t clamped(int64_t x, int64_t low, int64_t high) { return x < low ? low : x > high ? high : x; }
static inline uint64_t low_ones(uint64_t count) { return count >= 64 ? UINT64_MAX : ((uint64_t)1 << count) - 1; }

static inline uint64_t high_unsigned(uint64_t a, uint64_t b, uint64_t bits) {
    return (uint64_t)((unsigned __int128)U(a) * U(b) >> bits);
}

static inline uint64_t high_signed(uint64_t a, uint64_t b, uint64_t bits) {
    return (uint64_t)((__int128)S(a) * S(b) >> bits);
}

static uint64_t reversed(uint64_t x, uint64_t bits) {
    x = (x & 0x5555555555555555U) << 1 | (x >> 1 & 0x5555555555555555U);
    x = (x & 0x3333333333333333U) << 2 | (x >> 2 & 0x3333333333333333U);
    x = (x & 0x0f0f0f0f0f0f0f0fU) << 4 | (x >> 4 & 0x0f0f0f0f0f0f0f0fU);
    return __builtin_bswap64(x) >> (64 - bits);
}

/* A signed field is filled with its top bit, or with the number's if it reaches past that. */
static inline uint64_t field(uint64_t a, uint64_t position, uint64_t length, uint64_t bits, bool is_signed) {
    if (!length) return 0;
    if (is_signed) return sign_extended(S(a) >> smaller(position, 63), smaller(length, 64));
    return position < bits ? U(a) >> position & low_ones(length) : 0;
}

static inline uint64_t with_field(uint64_t a, uint64_t b, uint64_t position, uint64_t length) {
    if (position >= 64) return b;
    uint64_t mask = low_ones(length) << position;
    return (b & ~mask) | (a << position & mask);
}

static uint64_t top_bit(uint64_t x, uint64_t bits, bool as_shift) {
    if (!x) return UINT32_MAX;
    uint64_t position = 63 - __builtin_clzll(x);
    return as_shift ? bits - 1 - position : position;
}

enum { WRAP, CLAMP };
static inline uint64_t amount(uint64_t x, uint64_t mode) { return mode == CLAMP ? smaller((uint32_t)x, 32) : x & 31; }
static inline uint64_t joined(uint64_t low, uint64_t high) { return high << 32 | (uint32_t)low; }

enum { ANY_BYTES, FORWARD_4, BACKWARD_4, REPLICATE_8, EDGE_LEFT, EDGE_RIGHT, REPLICATE_16 };

static uint64_t permuted(uint64_t bytes, uint64_t selectors, uint64_t mode) {
    static const uint16_t fixed[][4] = {
        [FORWARD_4] = {0x3210, 0x4321, 0x5432, 0x6543},   [BACKWARD_4] = {0x5670, 0x6701, 0x7012, 0x0123},
        [REPLICATE_8] = {0x0000, 0x1111, 0x2222, 0x3333}, [EDGE_LEFT] = {0x3210, 0x3211, 0x3222, 0x3333},
        [EDGE_RIGHT] = {0x0000, 0x1110, 0x2210, 0x3210},  [REPLICATE_16] = {0x1010, 0x3232, 0x1010, 0x3232},
    };
    if (mode != ANY_BYTES) selectors = fixed[mode][selectors & 3];

    uint64_t result = 0;
    for (int k = 0; k < 4; k++, selectors >>= 4) {
        uint64_t byte = bytes >> 8 * (selectors & 7) & 0xff;
        if (selectors & 8) byte = byte & 0x80 ? 0xff : 0;
        result |= byte << 8 * k;
    }
    return result;
}

static inline uint64_t looked_up(uint64_t a, uint64_t b, uint64_t c, uint64_t table) {
    uint64_t result = 0;
    for (int row = 0; row < 8; row++)
        if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

static inline uint64_t dot_of_bytes(uint64_t a, uint64_t b, uint64_t sum, bool a_is_signed, bool b_is_signed) {
    for (int k = 0; k < 4; k++, a >>= 8, b >>= 8)
        sum += (a_is_signed ? sign_extended(a, 8) : (int64_t)(a & 0xff)) *
               (b_is_signed ? sign_extended(b, 8) : (int64_t)(b & 0xff));
    return sum;
}

// clang-format off
COMPUTATION(copy, a)
COMPUTATION(add, a + b)
COMPUTATION(bit_and, a & b)
COMPUTATION(bit_or, a | b)
COMPUTATION(bit_xor, a ^ b)
COMPUTATION(bit_not, ~a)
COMPUTATION(shift_right_unsigned, (uint32_t)b < 64 ? U(a) >> (b & 63) : 0)
COMPUTATION(pack_pair, U(a) | b << bits)
COMPUTATION(extend_unsigned, U(a))
COMPUTATION(extend_signed, S(a))
COMPUTATION(clamp_unsigned, smaller(U(a), b))
COMPUTATION(clamp_signed, clamped(S(a), b, c))
COMPUTATION(compare_unsigned, ORDERED(U(a), U(b)))
COMPUTATION(compare_signed, ORDERED(S(a), S(b)))
COMPUTATION(add_with_carry, a + b + (c & 1))
COMPUTATION(carry_of_sum, c & 1 ? U(a + b + 1) <= U(a) : U(a + b) < U(a))
COMPUTATION(subtract_with_borrow, a - b - (c & 1))
COMPUTATION(borrow_of_difference, c & 1 ? U(a) <= U(b) : U(a) < U(b))

static COMPUTATION(subtract, a - b)
static COMPUTATION(add_saturated, clamped(S(a) + S(b), INT32_MIN, INT32_MAX))
static COMPUTATION(subtract_saturated, clamped(S(a) - S(b), INT32_MIN, INT32_MAX))
/* With no addend, c is 0. */
static COMPUTATION(multiply_low, a * b + c)
static COMPUTATION(multiply_wide_unsigned, U(a) * U(b) + c)
static COMPUTATION(multiply_wide_signed, S(a) * S(b) + c)
static COMPUTATION(multiply_high_unsigned, (U(a) * U(b) >> bits) + c)
static COMPUTATION(multiply_high_signed, (S(a) * S(b) >> bits) + c)
static COMPUTATION(multiply_high_u64, high_unsigned(a, b, 64) + c)
static COMPUTATION(multiply_high_s64, high_signed(a, b, 64) + c)
static COMPUTATION(divide_unsigned, U(b) ? U(a) / U(b) : UNSPECIFIED)
static COMPUTATION(remainder_unsigned, U(b) ? U(a) % U(b) : UNSPECIFIED)
static COMPUTATION(divide_signed, !S(b) ? UNSPECIFIED : S(b) == -1 ? -a : (uint64_t)(S(a) / S(b)))
static COMPUTATION(remainder_signed, !S(b) ? UNSPECIFIED : S(b) == -1 ? 0 : (uint64_t)(S(a) % S(b)))
static COMPUTATION(min_unsigned, U(a) < U(b) ? a : b)
static COMPUTATION(max_unsigned, U(a) > U(b) ? a : b)
static COMPUTATION(min_signed, S(a) < S(b) ? a : b)
static COMPUTATION(max_signed, S(a) > S(b) ? a : b)
static COMPUTATION(absolute, S(a) < 0 ? -a : a)
static COMPUTATION(negate, -a)
static COMPUTATION(is_zero, U(a) == 0)
static COMPUTATION(choose, (a & c) | (b & ~c))
static COMPUTATION(shift_left, (uint32_t)b < 64 ? a << (b & 63) : 0)
static COMPUTATION(shift_right_signed, S(a) >> smaller((uint32_t)b, 63))
static COMPUTATION(funnel_left, joined(a, b) << amount(c, mode) >> 32)
static COMPUTATION(funnel_right, joined(a, b) >> amount(c, mode))
static COMPUTATION(extract_unsigned, field(a, b & 0xff, c & 0xff, bits, false))
static COMPUTATION(extract_signed, field(a, b & 0xff, c & 0xff, bits, true))
static COMPUTATION(insert, with_field(a, b, c & 0xff, e & 0xff))
static COMPUTATION(permute, permuted(joined(a, b), c, mode))
static COMPUTATION(count_ones, __builtin_popcountll(U(a)))
static COMPUTATION(count_leading_zeros, U(a) ? top_bit(U(a), bits, true) : bits)
static COMPUTATION(find_unsigned, top_bit(U(a), bits, mode))
static COMPUTATION(find_signed, top_bit(S(a) < 0 ? ~S(a) : S(a), bits, mode))
static COMPUTATION(reverse, reversed(a, bits))
static COMPUTATION(look_up, looked_up(a, b, c, e))
static COMPUTATION(dot_unsigned, dot_of_bytes(a, b, c, false, mode))
static COMPUTATION(dot_signed, dot_of_bytes(a, b, c, true, mode))
static COMPUTATION(extend_low_unsigned, a & low_ones(amount(b, mode)))
static COMPUTATION(extend_low_signed, field(a, 0, amount(b, mode), 32, true))
static COMPUTATION(bit_mask, low_ones(amount(b, mode)) << amount(a, mode))

#define UNSIGNED (TYPE(U16) | TYPE(U32) | TYPE(U64))
#define SIGNED (TYPE(S16) | TYPE(S32) | TYPE(S64))
#define BITS (TYPE(B16) | TYPE(B32) | TYPE(B64))
#define LONG_BITS (TYPE(B32) | TYPE(B64))

const operation integer_operations[] = {
    {"add", UNSIGNED | SIGNED, "ttt", add, 0, false},
    {"sub", UNSIGNED | SIGNED, "ttt", subtract, 0, false},
    {"and", BITS | TYPE(PRED), "ttt", bit_and, 0, false},
    {"or", BITS | TYPE(PRED), "ttt", bit_or, 0, false},
    {"xor", BITS | TYPE(PRED), "ttt", bit_xor, 0, false},
    {"not", BITS | TYPE(PRED), "tt", bit_not, 0, false},
    {"selp", BITS | UNSIGNED | SIGNED | TYPE(F32) | TYPE(F64), "tttp", choose, 0, false},
    {"shl", BITS, "ttu", shift_left, 0, false},
    {"shr", BITS | UNSIGNED, "ttu", shift_right_unsigned, 0, false},
    {"shr", SIGNED, "ttu", shift_right_signed, 0, false},
    {"mul.lo", UNSIGNED | SIGNED, "ttt", multiply_low, 0, false},
    {"mad.lo", UNSIGNED | SIGNED, "tttt", multiply_low, 0, false},
    {"mul.wide", TYPE(U16) | TYPE(U32), "wtt", multiply_wide_unsigned, 0, false},
    {"mad.wide", TYPE(U16) | TYPE(U32), "wttw", multiply_wide_unsigned, 0, false},
    {"mul.wide", TYPE(S16) | TYPE(S32), "wtt", multiply_wide_signed, 0, false},
    {"mad.wide", TYPE(S16) | TYPE(S32), "wttw", multiply_wide_signed, 0, false},
    {"mul.hi", TYPE(U16) | TYPE(U32), "ttt", multiply_high_unsigned, 0, false},
    {"mad.hi", TYPE(U16) | TYPE(U32), "tttt", multiply_high_unsigned, 0, false},
    {"mul.hi", TYPE(S16) | TYPE(S32), "ttt", multiply_high_signed, 0, false},
    {"mad.hi", TYPE(S16) | TYPE(S32), "tttt", multiply_high_signed, 0, false},
    {"mul.hi", TYPE(U64), "ttt", multiply_high_u64, 0, false},
    {"mad.hi", TYPE(U64), "tttt", multiply_high_u64, 0, false},
    {"mul.hi", TYPE(S64), "ttt", multiply_high_s64, 0, false},
    {"mad.hi", TYPE(S64), "tttt", multiply_high_s64, 0, false},
    {"div", UNSIGNED, "ttt", divide_unsigned, 0, false},
    {"div", SIGNED, "ttt", divide_signed, 0, false},
    {"rem", UNSIGNED, "ttt", remainder_unsigned, 0, false},
    {"rem", SIGNED, "ttt", remainder_signed, 0, false},
    {"min", UNSIGNED, "ttt", min_unsigned, 0, false},
    {"min", SIGNED, "ttt", min_signed, 0, false},
    {"max", UNSIGNED, "ttt", max_unsigned, 0, false},
    {"max", SIGNED, "ttt", max_signed, 0, false},
    {"abs", SIGNED, "tt", absolute, 0, false},
    {"neg", SIGNED, "tt", negate, 0, false},
    {"add.sat", TYPE(S32), "ttt", add_saturated, 0, false},
    {"sub.sat", TYPE(S32), "ttt", subtract_saturated, 0, false},
    {"cnot", BITS, "tt", is_zero, 0, false},
    {"shf.l.wrap", TYPE(B32), "tttu", funnel_left, WRAP, false},
    {"shf.l.clamp", TYPE(B32), "tttu", funnel_left, CLAMP, false},
    {"shf.r.wrap", TYPE(B32), "tttu", funnel_right, WRAP, false},
    {"shf.r.clamp", TYPE(B32), "tttu", funnel_right, CLAMP, false},
    {"bfe", TYPE(U32) | TYPE(U64), "ttuu", extract_unsigned, 0, false},
    {"bfe", TYPE(S32) | TYPE(S64), "ttuu", extract_signed, 0, false},
    {"bfi", LONG_BITS, "tttuu", insert, 0, false},
    {"prmt", TYPE(B32), "tttt", permute, ANY_BYTES, false},
    {"prmt.f4e", TYPE(B32), "tttt", permute, FORWARD_4, false},
    {"prmt.b4e", TYPE(B32), "tttt", permute, BACKWARD_4, false},
    {"prmt.rc8", TYPE(B32), "tttt", permute, REPLICATE_8, false},
    {"prmt.ecl", TYPE(B32), "tttt", permute, EDGE_LEFT, false},
    {"prmt.ecr", TYPE(B32), "tttt", permute, EDGE_RIGHT, false},
    {"prmt.rc16", TYPE(B32), "tttt", permute, REPLICATE_16, false},
    {"popc", LONG_BITS, "ut", count_ones, 0, false},
    {"clz", LONG_BITS, "ut", count_leading_zeros, 0, false},
    {"bfind", TYPE(U32) | TYPE(U64), "ut", find_unsigned, false, false},
    {"bfind", TYPE(S32) | TYPE(S64), "ut", find_signed, false, false},
    {"bfind.shiftamt", TYPE(U32) | TYPE(U64), "ut", find_unsigned, true, false},
    {"bfind.shiftamt", TYPE(S32) | TYPE(S64), "ut", find_signed, true, false},
    {"brev", LONG_BITS, "tt", reverse, 0, false},
    {"lop3", TYPE(B32), "ttttt", look_up, 0, false},
    {"dp4a.u32", TYPE(U32), "tttt", dot_unsigned, false, false},
    {"dp4a.s32", TYPE(U32), "tttt", dot_unsigned, true, false},
    {"dp4a.u32", TYPE(S32), "tttt", dot_signed, false, false},
    {"dp4a.s32", TYPE(S32), "tttt", dot_signed, true, false},
    {"szext.wrap", TYPE(U32), "ttu", extend_low_unsigned, WRAP, false},
    {"szext.clamp", TYPE(U32), "ttu", extend_low_unsigned, CLAMP, false},
    {"szext.wrap", TYPE(S32), "ttu", extend_low_signed, WRAP, false},
    {"szext.clamp", TYPE(S32), "ttu", extend_low_signed, CLAMP, false},
    {"bmsk.wrap", TYPE(B32), "ttt", bit_mask, WRAP, false},
    {"bmsk.clamp", TYPE(B32), "ttt", bit_mask, CLAMP, false},
    {0},
};
// clang-format on

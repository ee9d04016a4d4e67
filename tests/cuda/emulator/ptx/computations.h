/* How a computation is written, and those that instructions are put together from. */
#ifndef EMULATOR_COMPUTATIONS_H
#define EMULATOR_COMPUTATIONS_H

#include "ptx/parser.h"

/* Defines a computation by one lane's result, from its sources a, b, c and e and the instruction's bits and mode. */
#define COMPUTATION(name, result)                                                                                      \
    void name(const instruction *i, uint64_t *out, const uint64_t *as, const uint64_t *bs, const uint64_t *cs,         \
              const uint64_t *es) {                                                                                    \
        __attribute__((unused)) const uint64_t bits = i->bits, mode = i->mode;                                         \
        _Pragma("omp simd") for (int l = 0; l < LANES; l++) {                                                          \
            __attribute__((unused)) const uint64_t a = as[l], b = bs[l], c = cs[l], e = es[l];                         \
            out[l] = (result);                                                                                         \
        }                                                                                                              \
    }

static inline uint64_t zero_extended(uint64_t x, uint64_t bits) { return x & UINT64_MAX >> (64 - bits); }
static inline int64_t sign_extended(uint64_t x, uint64_t bits) { return (int64_t)(x << (64 - bits)) >> (64 - bits); }

/* A source as an unsigned or a signed number of the instruction's width, and a truth as a predicate. */
#define U(x) zero_extended(x, bits)
#define S(x) sign_extended(x, bits)
#define TRUTH(x) ((x) ? UINT64_MAX : 0)
/* Whether x and y stand in one of the orders that `mode` has bits for. */
#define ORDERED(x, y)                                                                                                  \
    ((TRUTH((x) < (y)) & -(mode & 1)) | (TRUTH((x) == (y)) & -(mode >> 1 & 1)) | (TRUTH((x) > (y)) & -(mode >> 2 & 1)))

#define TYPE(t) (1U << (t))

computation copy, add, bit_and, bit_or, bit_xor, bit_not, shift_right_unsigned, pack_pair;
computation extend_unsigned, extend_signed, clamp_unsigned, clamp_signed, compare_unsigned, compare_signed;
computation add_with_carry, carry_of_sum, subtract_with_borrow, borrow_of_difference;
computation compare_f32, compare_f64, flush_f32, saturate_f32, saturate_f64;
computation f16_to_f64, f32_to_f64, f64_to_f16, f64_to_f32, f64_to_unsigned, f64_to_signed;
computation unsigned_to_f32, signed_to_f32, unsigned_to_f64, signed_to_f64;
computation round_to_even, round_to_zero, round_down, round_up;

#endif

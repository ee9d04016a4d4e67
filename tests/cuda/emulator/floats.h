/* Floating-point numbers and their bits. */
#ifndef EMULATOR_FLOATS_H
#define EMULATOR_FLOATS_H

#include <math.h>
#include <stdint.h>

#define CANONICAL_NAN_16 0x7fffU
#define CANONICAL_NAN_32 0x7fffffffU
#define CANONICAL_NAN_64 0xfff8000000000000U

typedef union {
    uint32_t bits;
    float number;
} single_bits;

typedef union {
    uint64_t bits;
    double number;
} double_bits;

static inline float f32(uint64_t bits) { return (single_bits){.bits = (uint32_t)bits}.number; }
static inline double f64(uint64_t bits) { return (double_bits){.bits = bits}.number; }

/* The bits of a result, in which every NaN is the canonical one. */
static inline uint32_t from_f32(float x) { return x == x ? (single_bits){.number = x}.bits : CANONICAL_NAN_32; }
static inline uint64_t from_f64(double x) { return x == x ? (double_bits){.number = x}.bits : CANONICAL_NAN_64; }

static inline float f16(uint64_t bits) {
    uint32_t magnitude = bits & 0x7fff;
    float x = magnitude >= 0x7c00   ? f32(magnitude << 13 | 0x7f800000)
              : magnitude >= 0x0400 ? f32((magnitude << 13) + ((127 - 15) << 23))
                                    : (float)(int32_t)magnitude * 0x1p-24F;
    return bits & 0x8000 ? -x : x;
}

#endif

/* Quantised values. These ops only say what the numbers are. Products keep such weights packed, and run on integer
 * instructions where both factors are quantised; see docs/quantization.md. */
#ifndef KILN_QUANTIZE_H
#define KILN_QUANTIZE_H

#include "kiln/graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- A scale or a zero point broadcasts, or has a value for each of several equal blocks along an axis ---- */

/* round(x / scale) + zero_point, saturated to the zero point's type, an integer of 8 or 16 bits. */
KN_API kn_value kn_quantize_linear(kn_value x, kn_value scale, kn_value zero_point);
/* (levels - zero_point) * scale, in f32, or in f64 if the scale is. The zero point may be NULL. The gradient passes
 * straight through a kn_quantize_linear that made the levels, wherever that did not saturate. */
KN_API kn_value kn_dequantize_linear(kn_value levels, kn_value scale, kn_value zero_point);

/* ---- Packed weights ---- */

/* u8 [..., n] to u8 or i8 [..., n * 8 / bits], for 1, 2 or 4 bits. A byte's lowest field comes first, as in ONNX. */
KN_API kn_value kn_unpack_bits(kn_value bytes, int bits, bool is_signed);
/* u8 [..., bytes of a row], as a GGUF file stores them, to f32 [..., values of a row]. */
KN_API kn_value kn_dequantize_blocks(kn_value bytes, kn_block_format format);
/* Rounds each block along the last axis to multiples of its largest magnitude over 127; f16 and bf16 come back as f32.
 * A product of that with quantised weights runs on integer instructions. The gradient passes unchanged. */
KN_API kn_value kn_round_to_blocks(kn_value x, int64_t block);

#ifdef __cplusplus
}
#endif
#endif

#include "runtime/host/float_mode.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#define FLUSH_BITS UINT64_C(0x8040) /* MXCSR: flush results, and read operands as zero */
#define DEFAULT_MODE UINT64_C(0x1f80)
#define FLAG_BITS UINT64_C(0x3f) /* the exceptions so far */
static float_mode current_mode(void) { return _mm_getcsr(); }
void leave_float_mode(float_mode earlier) {
    if (earlier != current_mode()) _mm_setcsr((unsigned)earlier); /* writing it is slow */
}
#else
#define FLUSH_BITS (UINT64_C(1) << 24) /* FPCR.FZ */
#define DEFAULT_MODE UINT64_C(0)
#define FLAG_BITS UINT64_C(0) /* they have a register of their own */
static float_mode current_mode(void) {
    float_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
void leave_float_mode(float_mode earlier) { __asm__ volatile("msr fpcr, %0" : : "r"(earlier) : "memory"); }
#endif

float_mode enter_float_mode(bool flush_denormals) {
    float_mode earlier = current_mode();
    leave_float_mode(DEFAULT_MODE | (earlier & FLAG_BITS) | (flush_denormals ? FLUSH_BITS : 0));
    return earlier;
}

#include "frontend/program/float_mode.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#define FLUSH_BITS UINT64_C(0x8040) /* MXCSR: flush results, and read operands as zero */
static float_mode current_mode(void) { return _mm_getcsr(); }
void leave_float_mode(float_mode earlier) {
    if (earlier != current_mode()) _mm_setcsr((unsigned)earlier); /* writing it is slow */
}
#else
#define FLUSH_BITS (UINT64_C(1) << 24) /* FPCR.FZ */
static float_mode current_mode(void) {
    float_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
void leave_float_mode(float_mode earlier) { __asm__ volatile("msr fpcr, %0" : : "r"(earlier) : "memory"); }
#endif

float_mode enter_float_mode(bool flush_denormals) {
    float_mode earlier = current_mode();
    leave_float_mode(flush_denormals ? earlier | FLUSH_BITS : earlier & ~FLUSH_BITS);
    return earlier;
}

/* Looking into a running program. The compile options `check_finite`, `tap` and `profile` turn these things on. */
#ifndef KILN_DEBUG_H
#define KILN_DEBUG_H

#include "kiln/program.h"

#ifdef __cplusplus
extern "C" {
#endif

/* x. Wherever the result is computed, the compile option `tap` is called with x: on each step of a loop, for each
 * sample of a vmap, and again if a backward pass recomputes it. Without that option, and in exports, it costs nothing.
 */
KN_API kn_value kn_tap(kn_value x, const char *label);

typedef struct kn_kernel_profile {
    const char *ops; /* the public ops that it computes some part of, such as "linear, relu, gradient of mean" */
    double flops;    /* of one call: 2 for a multiply-add, 1 for any other floating op, elementary functions included */
    double bytes;    /* of one call: the tensors that it reads and writes, each counted once, without its scratch */
    int64_t calls;   /* in all runs so far; in a loop, one for each step */
    double seconds;  /* of all those calls, by the wall clock */
} kn_kernel_profile;

/* One of the entry's kernels, in the order of the schedule. It is valid as long as the runner, and each run adds to it.
 * NULL past the end, in the reference mode, and if the program was compiled without `profile`. */
KN_API const kn_kernel_profile *kn_runner_profile(const kn_runner *runner, int entry, int kernel);
/* Sets all calls and seconds to 0, as after warming up. */
KN_API void kn_runner_clear_profile(kn_runner *runner);

#ifdef __cplusplus
}
#endif
#endif

/* Switches off the passes of LLVM's code generator that do nothing for kernels on x86-64, which saves a quarter of its
 * time. The switches belong to the whole process. So they are off only during such a compilation, compilations for
 * different architectures take turns, and an LLVM that the host has loaded is left alone. */
#include "codegen/llvm.h"
#include <pthread.h>
#include <stdio.h>

// clang-format off
static const char *const needless_passes[] = {
    "disable-lsr", "disable-constant-hoisting", "disable-machine-cse", "disable-machine-sink",
    "disable-postra-machine-sink", "disable-postra-machine-licm", "disable-early-taildup", "disable-tail-duplicate",
    "disable-branch-fold", "disable-ssc", "disable-x86-lea-opt", "disable-x86-domain-reassignment",
    "x86-disable-avoid-SFB", "no-x86-call-frame-opt"};
// clang-format on

static pthread_mutex_t queue = PTHREAD_MUTEX_INITIALIZER; /* held while waiting, so that newcomers wait behind */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t all_have_ended = PTHREAD_COND_INITIALIZER;
static architecture current;
static int compilations;

/* LLVM ignores a switch that it does not have. */
static void set_switches(bool skips_passes, bool schedules) {
    enum { PASSES = COUNT_OF(needless_passes), LONGEST = 48 };
    if (!llvm_is_ours()) return;

    char switches[PASSES][LONGEST];
    const char *arguments[2 + PASSES] = {"kiln", schedules ? "-enable-misched=1" : "-enable-misched=0"};
    for (int i = 0; i < PASSES; i++) {
        snprintf(switches[i], LONGEST, "-%s=%d", needless_passes[i], skips_passes);
        arguments[2 + i] = switches[i];
    }
    llvm.ParseCommandLineOptions(COUNT_OF(arguments), arguments, "");
}

/* Once the scheduler's switch has been set, it overrides each target's own choice. Those with virtual registers do
 * without. */
static void set_switches_for(const target *t) {
    set_switches(!needs_scalar_tuning(t), needs_scalar_tuning(t) && t->architecture != ARCH_WASM32 && !t->gpu);
}

void compilation_begin(const target *t) {
    llvm_enter();
    pthread_mutex_lock(&queue);
    pthread_mutex_lock(&lock);
    while (compilations && current != t->architecture) pthread_cond_wait(&all_have_ended, &lock);

    if (compilations++ == 0) set_switches_for(t);
    current = t->architecture;
    pthread_mutex_unlock(&lock);
    pthread_mutex_unlock(&queue);
}

void compilation_end(void) {
    pthread_mutex_lock(&lock);
    if (--compilations == 0) {
        set_switches(false, true);
        pthread_cond_signal(&all_have_ended);
    }
    pthread_mutex_unlock(&lock);
    llvm_leave();
}

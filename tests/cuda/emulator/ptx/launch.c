/* Runs a launch: its blocks one at a time, and each block's warps from barrier to barrier, both in a shuffled order. */
#include "ptx/machine.h"
#include "ptx/races.h"

#include <fenv.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void fault(const warp *w, const instruction *i, unsigned lane, CUresult error, const char *format, ...) {
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    block *b = w->block;
    b->error = complain(error, "kernel %s, PTX line %u, block %u, thread %u: %s", b->launch->kernel->name, i->line,
                        b->index, w->first_thread + lane, message);
    longjmp(b->faulted, 1);
}

lanes *new_lanes(size_t count) {
    lanes *result = aligned_alloc(sizeof(lanes), (count + 1) * sizeof(lanes));
    if (!result) abort();
    return result;
}

/* The order of 0 to count - 1 in which n comes at (first + n * stride) % count. It is new each time, and the same in
 * every run of a program. */
typedef struct {
    uint64_t first, stride, count;
} order;

static uint64_t common_divisor(uint64_t a, uint64_t b) { return b ? common_divisor(b, a % b) : a; }
static unsigned nth(order o, unsigned n) { return (o.first + n * o.stride) % o.count; }

static order shuffled(unsigned count) {
    static uint64_t state;
    state = state * 6364136223846793005U + 1442695040888963407U;
    order o = {(state >> 40) % count, (state >> 16 & 0xffffff) % count, count};
    while (common_divisor(o.stride, count) != 1) o.stride++;
    return o;
}

static void start_warp(warp *w) {
    const launch *l = w->block->launch;
    memset(w->registers, 0xff, l->kernel->registers * sizeof(lanes));
    memset(w->inverted_local, 0, (size_t)LANES * l->kernel->local_bytes);
    for (unsigned lane = 0; lane < LANES; lane++) {
        w->registers[TID][lane] = w->first_thread + lane;
        w->registers[NTID][lane] = l->threads;
        w->registers[CTAID][lane] = w->block->index;
        w->registers[NCTAID][lane] = l->blocks;
        w->registers[LANEID][lane] = lane;
    }

    w->live = w->threads;
    w->paths[0] = (path){.mask = w->threads};
    w->path_count = 1;
}

static void check_no_lane_is_awaited(const warp *w) {
    for (const path *p = w->paths; p < w->paths + w->path_count; p++) {
        const instruction *i = &w->block->launch->kernel->code.at[p->pc];
        if (i->action != BARRIER)
            fault(w, i, __builtin_ctz(p->mask), CUDA_ERROR_LAUNCH_FAILED,
                  "the mask names lanes that do not execute this instruction: %#010x", missing_lanes(w, i, p->mask));
    }
}

/* Lets the block past its barrier, or returns false if it has ended. */
static bool pass_barrier(warp *warps, unsigned count) {
    const warp *waiting = warps;
    while (waiting < warps + count && !waiting->live) waiting++;
    if (waiting == warps + count) return false;

    const instruction *code = waiting->block->launch->kernel->code.at;
    uint32_t pc = waiting->paths[0].pc;
    for (warp *w = warps; w < warps + count; w++) {
        if (w->live != w->threads)
            fault(w, &code[pc], __builtin_ctz(w->threads & ~w->live), CUDA_ERROR_LAUNCH_FAILED,
                  "the thread exits without reaching this barrier");
        for (const path *p = w->paths; p < w->paths + w->path_count; p++)
            if (p->pc != pc)
                fault(w, &code[p->pc], __builtin_ctz(p->mask), CUDA_ERROR_LAUNCH_FAILED,
                      "the thread waits at this barrier, and others at the one on line %u", code[pc].line);
        w->paths[0] = (path){.pc = pc + 1, .mask = w->threads};
    }
    begin_phase();
    return true;
}

static void run_block(const block *b, warp *warps, unsigned count) {
    memset(shared_memory.inverted, 0, b->launch->shared_bytes);
    begin_block();

    bool has_started = false;
    do {
        order o = shuffled(count);
        for (unsigned n = 0; n < count; n++) {
            warp *w = &warps[nth(o, n)];
            if (!has_started) start_warp(w);
            run_warp(w);
            check_no_lane_is_awaited(w);
        }
        has_started = true;
    } while (pass_barrier(warps, count));
}

static void run_blocks(block *b, warp *warps, unsigned count) {
    if (setjmp(b->faulted)) return;

    begin_launch(b->launch->threads);
    order o = shuffled(b->launch->blocks);
    for (unsigned n = 0; n < b->launch->blocks; n++) {
        b->index = nth(o, n);
        run_block(b, warps, count);
    }
}

CUresult run_launch(const launch *l) {
    static uint8_t shared_bytes[MAX_SHARED_BYTES];
    static uint64_t launches;
    shared_memory.inverted = shared_bytes;

    const kernel *k = l->kernel;
    unsigned count = (l->threads + LANES - 1) / LANES;
    lanes *registers = new_lanes((size_t)count * k->registers);
    uint8_t *local = zeroed((size_t)count * LANES * k->local_bytes);
    block b = {.launch = l, .launch_number = ++launches};
    warp warps[MAX_THREADS / LANES];
    for (unsigned n = 0; n < count; n++) {
        unsigned first = n * LANES, rest = l->threads - first;
        warps[n] = (warp){.block = &b,
                          .registers = registers + (size_t)n * k->registers,
                          .constants = k->program->constants,
                          .inverted_local = local + (size_t)first * k->local_bytes,
                          .first_thread = first,
                          .threads = rest < LANES ? (1U << rest) - 1 : ALL_LANES};
    }

    /* The caller may round otherwise, flush subnormals, or trap. */
    fenv_t environment;
    fegetenv(&environment);
    fesetenv(FE_DFL_ENV);
    run_blocks(&b, warps, count);
    fesetenv(&environment);

    free(registers);
    free(local);
    return b.error;
}

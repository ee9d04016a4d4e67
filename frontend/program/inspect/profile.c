/* What each kernel does, counted from its plan. */
#include "frontend/program/inspect/inspect.h"
#include "frontend/program/program.h"
#include <math.h>
#include <string.h>

static double iterations(const stage *s, unsigned axes) {
    int64_t extents[MAX_AXES];
    whole_extents(s, extents);
    return points_in(s, extents, axes);
}

static double stage_flops(const stage *s, const unsigned *masks) {
    bool combines = s->kind == STAGE_SCATTER ? s->accumulates
                                             : s->kind != STAGE_MAP && s->kind != STAGE_MIX && s->kind != STAGE_SORT;
    double flops = combines && dtype_is_float(s->exprs.items[s->value].dtype) ? iterations(s, ~0U) : 0;
    EACH (e, s->exprs) {
        if (e.kind != EXPR_OP || !dtype_is_float(e.dtype) || e.op == IR_SELECT || e.op == IR_CAST || e.op == IR_BITCAST)
            continue;
        bool in_epilogue = s->epilogue && e_at > s->value;
        flops += (e.op == IR_FMA ? 2 : 1) * iterations(s, in_epilogue ? axes_of_kind(s, AXIS_OUTPUT) : masks[e_at]);
    }
    return flops;
}

/* `elements` has two counts for each buffer, those read and those written, which never pass its size. */
static double stage_bytes(const stage *s, const unsigned *masks, double *elements) {
    double bytes = 0;
    EACH (x, s->accesses) {
        if (!x.buffer || x.rare || x.buffer->at.storage == STORAGE_SCRATCH) continue;
        double *so_far = &elements[2 * x.buffer->id + x.writes], *written = &elements[2 * x.buffer->id + 1];
        if (!x.writes && *written) continue; /* it comes from an earlier stage, tile by tile */
        double more = fmin(iterations(s, affine_dependence(s, &x.index, masks)), (double)x.buffer->size - *so_far);
        *so_far += more;
        bytes += more * (double)kn_dtype_size(x.buffer->dtype);
    }
    return bytes;
}

static const char *joined(arena *a, name_list names) {
    size_t bytes = 1;
    EACH (name, names) bytes += strlen(name) + 2;
    char *all = arena_alloc(a, bytes), *end = all;
    EACH (name, names) end = stpcpy(stpcpy(end, name_at ? ", " : ""), name);
    return all;
}

void describe_timed_kernels(driver *d, program_entry *entry, kernel_list timed) {
    signature *to = d->signature;
    op_finder finder = op_finder_for(&d->temporary, entry->plan);
    double *elements = ARENA_NEW(&d->temporary, double, 2 * entry->plan->buffers.count);
    entry->first_timed = to->timed.count;
    for (int i = entry->first_timed; i < timed.count; i++) {
        kn_kernel_profile described = {0};
        name_list ops = {0};
        memset(elements, 0, 2 * (size_t)entry->plan->buffers.count * sizeof *elements);
        EACH (s, timed.items[i]->stages) {
            unsigned *masks = ARENA_NEW(&d->temporary, unsigned, s->exprs.count);
            expr_dependence(s, masks);
            described.flops += stage_flops(s, masks);
            described.bytes += stage_bytes(s, masks, elements);
            find_ops(&finder, s, &ops);
        }
        described.ops = joined(&to->arena, ops);
        LIST_PUSH(&to->arena, to->timed, described);
    }
    arena_reset(&d->temporary);
}

const kn_kernel_profile *kn_runner_profile(const kn_runner *runner, int entry, int kernel) {
    if (!runner || !runner->profile || kernel < 0 || kernel >= kn_program_kernels(runner->program, entry)) return NULL;
    return &runner->profile[runner->program->signature.entries.items[entry].first_timed + kernel];
}

void kn_runner_clear_profile(kn_runner *runner) {
    if (!runner) return;
    EACH (fresh, runner->program->signature.timed) runner->profile[fresh_at] = fresh;
}

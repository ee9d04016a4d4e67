/* Transposes blocks through registers, in a function that the whole module shares. */
#include "passes/lower/nest.h"
#include "passes/math/math.h"

/* Swaps the off-diagonal blocks, at each size. */
static void transpose_vectors(lir_function *f, lir_value *rows, int lanes) {
    for (int half = lanes / 2; half > 0; half /= 2) {
        int low[MOST_TRANSPOSED_LANES], high[MOST_TRANSPOSED_LANES];
        for (int lane = 0; lane < lanes; lane++) {
            low[lane] = lane & half ? lanes + lane - half : lane;
            high[lane] = low[lane] + half;
        }
        for (int i = 0; i < lanes; i++) {
            if (i & half) continue;
            lir_value a = rows[i], b = rows[i + half];
            rows[i] = lir_shuffle(f, a, b, lanes, low);
            rows[i + half] = lir_shuffle(f, a, b, lanes, high);
        }
    }
}

/* void (to, from, to_stride, from_stride, count, rows). A ragged one reads its last row again in place of the rest. */
static int transposer(lir_module *m, kn_dtype stored, kn_dtype as, int lanes, bool ragged) {
    kn_dtype dtype = carrier_of(stored), written = carrier_of(as), index = target_index_type(m->target);
    lir_function *f = lir_begin(m, m->temporary, NULL, LIR_VOID, 6,
                                (kn_dtype[]){LIR_POINTER, LIR_POINTER, index, index, index, index});
    enum { TO = 1, FROM, TO_STRIDE, FROM_STRIDE, COUNT, ROWS };
    lir_value starts[MOST_TRANSPOSED_LANES], rows[MOST_TRANSPOSED_LANES];
    for (int i = 0; i < lanes; i++) { /* as a chain of steps, these would take LLVM 40 ms to analyse */
        lir_value row = ragged ? lir_min(f, lir_index(f, i), lir_with(f, LIR_SUB, ROWS, 1)) : lir_index(f, i);
        starts[i] = lir_offset(f, FROM, lir_binary(f, LIR_MUL, row, FROM_STRIDE), dtype);
    }

    lir_value at = lir_for(f, LIR_PARALLEL, lir_index(f, 0), COUNT, lanes);
    lir_value active = ragged ? lir_min(f, lir_binary(f, LIR_SUB, COUNT, at), lir_index(f, lanes)) : 0;
    for (int i = 0; i < lanes; i++) rows[i] = lir_load(f, lir_offset(f, starts[i], at, dtype), dtype, lanes, active);
    for (int i = 0; i < lanes && as != stored; i++) rows[i] = expand_cast(f, rows[i], stored, as);
    transpose_vectors(f, rows, lanes);

    lir_value to = lir_offset(f, TO, lir_binary(f, LIR_MUL, at, TO_STRIDE), written);
    for (int i = 0; i < lanes; i++, to = lir_offset(f, to, TO_STRIDE, written)) lir_store(f, to, rows[i], 0);
    lir_end(f);
    return lir_finish(f);
}

void transpose_rows(nest *n, int access, kn_dtype as, lir_value to, int64_t to_stride, lir_value count, bool ragged) {
    lir_function *f = n->f;
    const stage_access *x = &n->stage->accesses.items[access];
    lir_value arguments[6] = {to, address_of(n, access), 0, 0, count};
    arguments[2] = lir_index(f, to_stride);
    arguments[3] = stride_along(n, x, n->vector_axis);
    arguments[5] = n->active ? n->active : lir_index(f, n->lanes);
    int function = transposer(f->module, x->buffer->dtype, as, n->lanes, ragged);
    lir_call(f, lir_pointer(f, LIR_ADDRESS, function), LIR_VOID, 6, arguments);
}

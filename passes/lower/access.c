/* Loads and stores, each in the cheapest form that its lanes' places allow. */
#include "passes/lower/access.h"

enum { MOST_SHUFFLED_LANES = 64 }; /* beyond a stride of 2; the vector that is loaded is several times as long */

/* Loads all that lies between the first lane and the last, and picks from it. */
static lir_value load_at_stride(nest *n, lir_value pointer, kn_dtype dtype, int step) {
    lir_function *f = n->f;
    lir_value lanes = n->active ? n->active : lir_index(f, n->lanes);
    lir_value covered = lir_with(f, LIR_SUB, lir_with(f, LIR_MUL, lanes, step), step - 1);
    return lir_pick(f, lir_load(f, pointer, dtype, (int)round_up(step, 2) * n->lanes, covered), 0, step, n->lanes);
}

lir_value load_backwards(nest *n, lir_value pointer, kn_dtype dtype, int count) {
    lir_function *f = n->f;
    int *picks = ARENA_NEW(f->arena, int, n->lanes);
    for (int lane = 0; lane < n->lanes; lane++) picks[lane] = lane < count ? count - 1 - lane : lane;
    lir_value rising = lir_load(f, lir_at(f, pointer, 1 - count, dtype), dtype, n->lanes, n->active);
    return lir_shuffle(f, rising, rising, n->lanes, picks);
}

static bool is_table_of_bytes(const nest *n, const stage_access *x) {
    for (int a = 0; a < n->stage->axis_count; a++)
        if (x->index.stride[a] && n->stage->axes[a].kind != AXIS_DYNAMIC) return false;
    return n->f->module->target->has_avx512 && x->buffer->at.storage == STORAGE_CONSTANT && !x->index.offset &&
           x->buffer->size == 256 && (x->buffer->dtype == KN_U8 || x->buffer->dtype == KN_I8);
}

/* Straight after a load or a store of adjacent lanes. */
static void note_alignment(const nest *n, int access, lir_value pointer, int64_t step) {
    size_t element = kn_dtype_size(n->stage->accesses.items[access].buffer->dtype);
    if (n->is_aligned && n->is_aligned[access] && step == 1 && lir_lanes(n->f, pointer) == 1)
        lir_align_last(n->f, min64(n->lanes * (int64_t)element, GPU_WIDEST_LOAD_BYTES));
}

static int widest_shuffled_stride(const nest *n) {
    return n->f->module->target->gpu ? 1 : n->lanes <= MOST_SHUFFLED_LANES ? WIDEST_SHUFFLED_STRIDE : 2;
}

static lir_value load_from_memory(nest *n, int access) {
    lir_function *f = n->f;
    const stage_access *x = &n->stage->accesses.items[access];
    kn_dtype dtype = carrier_of(x->buffer->dtype);
    if (n->transposed_row && is_transposed(&n->stage->vectors, x)) {
        lir_value row = lir_with_bits(f, LIR_MUL, n->transposed_row, n->lanes);
        return lir_load(f, lir_offset(f, transposed_block(n, access), row, dtype), dtype, n->lanes, 0);
    }
    if (x->in_panels) /* the last panel is as wide as the others; but what it holds could slow floats down */
        return lir_load(f, address_of(n, access), dtype, n->lanes, dtype_is_float(dtype) ? n->active : 0);
    lir_value entry = is_table_of_bytes(n, x) ? further_index(n, x, KN_I32, 0) : 0;
    if (entry && lir_lanes(f, entry) > 1) return lir_convert(f, expand_lookup(f, n->pointers[access], entry), dtype);

    int64_t count = n->lanes;
    if (lane_stride(n, x) == -1 && (!n->active || lir_is_integer(f, n->active, &count)) && count > 0 &&
        !further_index(n, x, KN_I64, 0))
        return load_backwards(n, address_of(n, access), dtype, (int)count);

    if (follows_a_length(n, x)) return load_along_a_length(n, access);

    int64_t step;
    lir_value pointer = locate(n, access, widest_shuffled_stride(n), &step);
    if (step >= 2) return load_at_stride(n, pointer, dtype, (int)step);

    lir_value value = lir_load(f, pointer, dtype, step ? n->lanes : 1, n->active);
    note_alignment(n, access, pointer, step);
    return value;
}

/* Where each lane lies in a dense tensor, as an unsigned number, so that what lies before its start is past its end. */
static lir_value dense_places(nest *n, const stage_access *x, kn_dtype offsets) {
    lir_function *f = n->f;
    lir_value first = first_lane_index(n, x), further = further_index(n, x, offsets, lane_stride(n, x));
    for (int a = 0; a < n->stage->axis_count; a++)
        first = plus(f, first, lir_with_bits(f, LIR_MUL, stride_along(n, x, a), n->shift[a]));
    first = lir_convert(f, first, offsets);
    return lir_convert(f, further ? plus(f, first, further) : first, offsets == KN_I32 ? KN_U32 : KN_U64);
}

/* Lanes past the tensor's end get its last element, or 0. */
static lir_value load_up_to_end(nest *n, int access) {
    lir_function *f = n->f;
    const stage_access *x = &n->stage->accesses.items[access];
    if (!x->checks_end) return load_from_memory(n, access);

    kn_dtype offsets = offset_type(n, x), dtype = carrier_of(x->buffer->dtype);
    lir_value places = dense_places(n, x, offsets);
    lir_value end = lir_convert(f, offset_of(n, x, x->buffer->size), lir_dtype(f, places));
    lir_value value = lir_variable(f, lir_splat(f, lir_number(f, dtype, 0), lir_lanes(f, places)));
    address_of(n, access); /* a step keeps it for its other points */

    lir_rarely_if(f, lir_any(f, lir_binary(f, LIR_LE, end, places)));
    if (lir_lanes(f, places) > 1) {
        lir_if(f, lir_any(f, lir_binary(f, LIR_LT, places, end)));
        lir_value within = lir_convert(f, lir_min(f, places, lir_with(f, LIR_SUB, end, 1)), offsets);
        lir_set(f, value,
                lir_load(f, lir_offset(f, n->pointers[access], within, x->buffer->dtype), dtype, n->lanes, 0));
        lir_end(f);
    }
    lir_else(f);
    lir_set(f, value, load_from_memory(n, access));
    lir_end(f);
    return lir_get(f, value);
}

lir_value load_access(nest *n, int access) {
    if (!n->step) return load_up_to_end(n, access);
    struct known_load own = {access, shift_of(n, &n->stage->accesses.items[access]), row_offset_of(n, access),
                             n->shift[n->vector_axis], 0};
    EACH (known, n->step->loads)
        if (known.access == access && known.offset == own.offset && known.row_offset == own.row_offset &&
            known.first_lane == own.first_lane)
            return known.value;
    own.value = load_up_to_end(n, access);
    LIST_PUSH(n->f->arena, n->step->loads, own);
    return own.value;
}

static lir_value index_along(nest *n, int a) {
    lir_function *f = n->f;
    if (n->stage->axes[a].kind == AXIS_DYNAMIC) return lir_convert(f, computed_index(n, a), lir_index_type(f));
    return lir_with_bits(f, LIR_ADD, n->index[a] ? plus(f, n->ranges[a].start, n->index[a]) : n->ranges[a].start,
                         n->shift[a]);
}

/* The steps that an axis takes along a guarded one of the store. A length axis stands for the digits of a dimension. */
static int64_t steps_along(const stage *s, int guarded, int a) {
    const stage_access *x = s->accesses.items;
    if (s->axes[guarded].kind != AXIS_LENGTH || !axis_has_loop(&s->axes[a]))
        return a == guarded && s->axes[a].kind != AXIS_LENGTH;
    return x->index.stride[a] % period_along(s, x, guarded) / x->index.stride[guarded];
}

/* How many indices of a guarded axis exist, from the first lane's on. */
static lir_value room_along(nest *n, int guarded) {
    const stage *s = n->stage;
    const stage_access *x = s->accesses.items;
    lir_value room = needed_extent(n, guarded);
    if (s->axes[guarded].kind == AXIS_LENGTH)
        room = lir_with_bits(n->f, LIR_SUB, room,
                             x->index.offset % period_along(s, x, guarded) / x->index.stride[guarded]);
    for (int a = 0; a < s->axis_count; a++)
        if (steps_along(s, guarded, a))
            room = minus(n->f, room, lir_with_bits(n->f, LIR_MUL, index_along(n, a), steps_along(s, guarded, a)));
    return room;
}

/* Whether the first lane lies within the tensor; 0 if it always does. Lowers `active` to the lanes that do. */
static lir_value may_store(nest *n, lir_value *active) {
    lir_function *f = n->f;
    lir_value all = 0;
    for (unsigned axes = n->stage->accesses.items[0].guarded_axes; axes; axes &= axes - 1) {
        int a = __builtin_ctz(axes);
        lir_value room = room_along(n, a), exists = lir_binary(f, LIR_LT, lir_index(f, 0), room);
        all = all ? lir_binary(f, LIR_AND, all, exists) : exists;
        if (n->lanes > 1 && steps_along(n->stage, a, n->vector_axis))
            *active = lir_min(f, room, *active ? *active : lir_index(f, n->lanes));
    }
    return all;
}

void store_result(nest *n, lir_value value) {
    lir_function *f = n->f;
    int64_t step;
    lir_value pointer = locate(n, 0, 1, &step);
    lir_value active = n->active, exists = may_store(n, &active);
    value = lir_splat(f, value, step ? n->lanes : 1);

    if (exists) lir_if(f, exists);
    if (n->stage->accumulates) {
        lir_value before = lir_load(f, pointer, lir_dtype(f, value), lir_lanes(f, value), active);
        note_alignment(n, 0, pointer, step);
        value = expand_op(f, n->stage->combine, lir_dtype(f, value), (lir_value[]){before, value});
    }
    if (active == n->active || n->active || f->module->target->has_avx512) {
        lir_store(f, pointer, value, active);
        note_alignment(n, 0, pointer, step);
    } else { /* a mask is slow */
        lir_rarely_if(f, lir_with(f, LIR_LT, active, n->lanes));
        lir_store(f, pointer, value, active);
        lir_else(f);
        lir_store(f, pointer, value, 0);
        lir_end(f);
    }
    if (exists) lir_end(f);
}

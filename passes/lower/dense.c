/* Copies between a dense tensor and one that has room for its bounds. It touches no byte that does not exist. Tasks
 * take even shares of the dense bytes. */
#include "ir/graph/build.h"
#include "passes/lower/nest.h"

enum { DATA = 1, TASK };
enum { TO = 1, FROM, FIRST_LENGTH }; /* among the pointers */
enum { BYTES_WORTH_A_TASK = 32768, MOST_COPYING_TASKS = 16 };

/* The bytes that exist lie in runs, one for each index along the axes before `last`. */
typedef struct packing {
    lir_function *f;
    const ir_node *node;
    int last;
    int64_t row; /* the bytes of one index along that axis */
    lir_value lengths[IR_MAX_RANK], run, bytes;
} packing;

static lir_value pointer_number(lir_function *f, int number) {
    return lir_load(f, lir_at(f, DATA, number, LIR_POINTER), LIR_POINTER, 1, 0);
}

static packing measure(lir_function *f, const ir_node *n) {
    packing p = {f, n, .last = n->rank - 1};
    while (p.last > 0 && ir_is_value(n->operands[1 + p.last], (double)n->shape[p.last])) p.last--;
    p.row = dims_size(n->rank - p.last - 1, n->shape + p.last + 1) * (int64_t)kn_dtype_size(n->dtype);

    p.bytes = lir_index(f, p.row);
    for (int d = 0; d <= p.last; d++) {
        p.lengths[d] = length_within(f, pointer_number(f, FIRST_LENGTH + d), n->shape[d]);
        p.bytes = lir_binary(f, LIR_MUL, p.bytes, p.lengths[d]);
    }
    p.run = lir_with_bits(f, LIR_MUL, p.lengths[p.last], p.row);
    return p;
}

static void copy_in_steps(lir_function *f, const lir_value *ends, lir_value start, lir_value end, int step) {
    lir_value at = lir_for(f, LIR_VECTOR, start, end, step);
    lir_value bytes = lir_load(f, lir_offset(f, ends[1], at, KN_U8), KN_U8, step, 0);
    lir_store(f, lir_offset(f, ends[0], at, KN_U8), bytes, 0);
    lir_end(f);
}

static void copy_bytes(lir_function *f, const lir_value *ends, lir_value start, lir_value end, int element) {
    int widest = (int)max64(f->module->target->vector_bytes, element);
    lir_value whole = lir_binary(f, LIR_SUB, end, lir_remainder(f, lir_binary(f, LIR_SUB, end, start), widest));
    copy_in_steps(f, ends, start, whole, widest);
    if (widest > element) copy_in_steps(f, ends, whole, end, element);
}

/* In bytes, where the room for the bounds has a run. */
static lir_value padded_place(const packing *p, lir_value number) {
    lir_function *f = p->f;
    lir_value place = lir_index(f, 0);
    int64_t stride = p->row * p->node->shape[p->last];
    for (int d = p->last - 1; d >= 0; stride *= p->node->shape[d--]) {
        if (p->node->shape[d] == 1) continue;
        bool is_outermost = dims_size(d, p->node->shape) == 1;
        lir_value index = is_outermost ? number : lir_binary(f, LIR_REM, number, p->lengths[d]);
        if (!is_outermost) number = lir_binary(f, LIR_DIV, number, p->lengths[d]);
        place = lir_binary(f, LIR_ADD, place, lir_with_bits(f, LIR_MUL, index, stride));
    }
    return place;
}

/* The dense bytes from `first` up to `end`, which lies further on. */
static void copy_share(const packing *p, lir_value first, lir_value end) {
    lir_function *f = p->f;
    lir_value last_run = lir_binary(f, LIR_DIV, lir_with(f, LIR_SUB, end, 1), p->run);
    lir_value to = pointer_number(f, TO), from = pointer_number(f, FROM), zero = lir_index(f, 0);
    lir_value number =
        lir_for(f, LIR_PARALLEL, lir_binary(f, LIR_DIV, first, p->run), lir_with(f, LIR_ADD, last_run, 1), 1);

    lir_value dense = lir_binary(f, LIR_MUL, number, p->run), offsets[] = {dense, padded_place(p, number)};
    bool packs = p->node->op == IR_PACK;
    lir_value ends[] = {lir_offset(f, to, offsets[!packs], KN_U8), lir_offset(f, from, offsets[packs], KN_U8)};
    copy_bytes(f, ends, lir_max(f, lir_binary(f, LIR_SUB, first, dense), zero),
               lir_min(f, lir_binary(f, LIR_SUB, end, dense), p->run), (int)kn_dtype_size(p->node->dtype));
    lir_end(f);
}

static int64_t bytes_worth_a_task(const target *t) { return t->chaos ? 8 : BYTES_WORTH_A_TASK; }

bool shares_its_copying(const target *t, const ir_node *n) {
    return !t->is_microcontroller && (int64_t)ir_bytes(n) >= 2 * bytes_worth_a_task(t);
}

int lower_packing(lir_module *m, const ir_node *n) {
    lir_function *f = begin_task(m);
    packing p = measure(f, n);
    lir_value first = lir_index(f, 0), end = p.bytes;
    if (shares_its_copying(m->target, n)) {
        lir_value tasks = lir_quotient(f, p.bytes, 2 * bytes_worth_a_task(m->target));
        tasks = lir_min(f, lir_with(f, LIR_MUL, tasks, 2), lir_index(f, MOST_COPYING_TASKS));
        tasks = lir_max(f, tasks, lir_index(f, 1));
        lir_if(f, lir_with(f, LIR_LT, TASK, 0));
        lir_store(f, lir_at(f, DATA, FIRST_LENGTH + n->rank, LIR_POINTER), tasks, 0);
        lir_else(f);

        int64_t granule = m->target->chaos ? 8 : CACHE_LINE_BYTES;
        lir_value share = lir_quotient(f, lir_binary(f, LIR_DIV, p.bytes, tasks), granule);
        share = lir_with_bits(f, LIR_MUL, lir_with(f, LIR_ADD, share, 1), granule);
        first = lir_binary(f, LIR_MUL, TASK, share);
        end = lir_min(f, lir_binary(f, LIR_ADD, first, share), p.bytes);
    }

    lir_if(f, lir_binary(f, LIR_LT, first, end));
    copy_share(&p, first, end);
    lir_end(f);
    if (shares_its_copying(m->target, n)) lir_end(f);
    return lir_finish(f);
}

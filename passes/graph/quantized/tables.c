/* Bytes that are a costly function of one other byte, as after a quantised sigmoid or SiLU, are looked up in a table.
 */
#include "ir/reference/reference.h"
#include "passes/graph/quantized/quantized.h"

enum { MOST_NODES = 128 };

/* A node's value for each bit pattern of `source`, which is NULL for a constant. */
typedef struct tabulated {
    const ir_node *source;
    int cycles;
    scalar values[TABLE_ENTRIES];
} tabulated;

typedef struct search {
    ir_map known;
    int visits;
} search;

static const tabulated *tabulate(search *s, const ir_node *x);

/* Of a gather that this file has made; else NULL. */
static const ir_node *table_of(const ir_node *x) {
    if (x->op != IR_GATHER || !is_bytes(x) || x->attrs[0] != x->rank - 1) return NULL;
    const ir_node *table = x->operands[0]->op == IR_BROADCAST ? x->operands[0]->operands[0] : x->operands[0];
    return table->op == IR_CONSTANT && table->size == TABLE_ENTRIES && table->shape[x->rank - 1] == TABLE_ENTRIES
               ? table
               : NULL;
}

static scalar apply(const ir_node *x, const scalar *in) {
    if (x->op == IR_GATHER)
        return scalar_load(x->dtype, table_of(x)->data, min64(max64(in[1].i, 0), TABLE_ENTRIES - 1));
    kn_dtype from = x->operands[x->operand_count - 1]->dtype;
    if (x->op == IR_CAST) return scalar_cast(in[0], from, x->dtype);

    scalar unrounded = reference_scalar(x->op, from, in[0], in[1], in[2]);
    return scalar_cast(unrounded, dtype_is_float(x->dtype) ? KN_F64 : KN_I64, x->dtype);
}

static bool from_operands(search *s, const ir_node *x, tabulated *t) {
    bool looks_up = table_of(x) != NULL;
    if (!looks_up && (ir_kind(x) != IR_ELEMENTWISE || x->op == IR_BITCAST)) return false;

    const tabulated *operands[3] = {0};
    t->cycles = looks_up ? CYCLES_WORTH_A_TABLE : ir_ops[x->op].cost;
    for (int i = looks_up; i < x->operand_count; i++) {
        const tabulated *own = operands[i] = tabulate(s, x->operands[i]);
        if (!own || (own->source && t->source && own->source != t->source)) return false;
        if (own->source) t->source = own->source;
        t->cycles = (int)min64(t->cycles + own->cycles, CYCLES_WORTH_A_TABLE);
    }

    for (int entry = 0; entry < TABLE_ENTRIES; entry++) {
        scalar in[3] = {{0}};
        for (int i = looks_up; i < x->operand_count; i++) in[i] = operands[i]->values[entry];
        t->values[entry] = apply(x, in);
    }
    return true;
}

/* NULL unless x depends on one tensor of bytes alone. */
static const tabulated *tabulate(search *s, const ir_node *x) {
    tabulated *t = ir_map_get(&s->known, x);
    if (t || ++s->visits > MOST_NODES) return t;

    t = ARENA_NEW(s->known.arena, tabulated, 1);
    scalar value;
    if (ir_is_splat(x, &value)) {
        for (int entry = 0; entry < TABLE_ENTRIES; entry++) t->values[entry] = value;
    } else if (!from_operands(s, x, t)) {
        if (!is_bytes(x)) return NULL;
        *t = (tabulated){.source = x};
        for (int entry = 0; entry < TABLE_ENTRIES; entry++)
            t->values[entry] = scalar_cast((scalar){.i = entry}, KN_I64, x->dtype);
    }
    ir_map_put(&s->known, x, t);
    return t;
}

static const tabulated *as_function_of_a_byte(const ir_node *x) {
    const tabulated *t = x->rank ? tabulate(&(search){{.arena = &x->graph->scratch}, 0}, x) : NULL;
    return t && t->source ? t : NULL;
}

bool depends_on_one_byte(const ir_node *x) { return as_function_of_a_byte(x) != NULL; }

ir_node *from_table(kn_dtype type, const void *table, ir_node *indices) {
    ir_dims shape = ir_dims_of(indices), upright = shape;
    int last = shape.rank - 1;
    for (int d = 0; d < shape.rank; d++) upright.at[d] = d == last ? TABLE_ENTRIES : 1;

    ir_node *row = ir_constant(indices->graph, type, upright, table);
    return ir_gather(ir_broadcast(row, ir_dims_with(shape, last, TABLE_ENTRIES)), indices, last);
}

ir_node *looked_up(const ir_node *bytes, bool avoids_floats) {
    if (!avoids_floats && bytes->size < TABLE_ENTRIES) return NULL;
    const tabulated *t = as_function_of_a_byte(bytes);
    if (!t || (!avoids_floats && t->cycles < CYCLES_WORTH_A_TABLE)) return NULL;

    uint8_t table[TABLE_ENTRIES];
    for (int entry = 0; entry < TABLE_ENTRIES; entry++) scalar_store(bytes->dtype, table, entry, t->values[entry]);
    return from_table(bytes->dtype, table, ir_cast(ir_cast((ir_node *)t->source, KN_U8), KN_I32));
}

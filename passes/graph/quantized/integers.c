/* Lets quantised models compute on their levels: products.c and blocks.c have the products, and quantizers.c and
 * tables.c what lies between two of them. */
#include "passes/graph/quantized/quantized.h"

static level_types types_for(const target *t) {
    static const level_types mixed = {{KN_U8, KN_I8}, .group = 4}, bytes = {{KN_I8, KN_I8}, .group = 4},
                             shorts = {{KN_I16, KN_I16}, .group = 2}, vectors = {{KN_I8, KN_I8}, .group = 16},
                             none = {{KN_I8, KN_I8}, .group = 1};
    if (t->gpu) return none;
    if (t->chaos) return (level_types[]){mixed, bytes, shorts, mixed, none, bytes, vectors}[t->chaos % 7];
    if (t->dots & DOT_MIXED_BYTES) return mixed;
    if (t->dots & DOT_WHOLE_VECTORS) return vectors;
    if (t->dots & DOT_SIGNED_BYTES || t->is_microcontroller) return bytes; /* which has no memory for wider levels */
    return t->dots & DOT_SHORTS || t->vector_bytes ? shorts : none;
}

static ir_node *rule(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    const level_types *types = r->context;
    if (old->op == IR_CONTRACT) return integer_product(ir_add(r->into, described), *types);
    if (old->op != IR_CAST || !is_bytes(old)) return NULL;
    return requantized(ir_add(r->into, described), types->at[0] == KN_I16 ? KN_U8 : types->at[0], types->avoids_floats);
}

void use_integer_arithmetic(ir_graph *g, const target *t) {
    if (!graph_holds_node(g, is_bytes)) return;
    multiply_whole_blocks(g);

    level_types types = types_for(t);
    types.avoids_floats = t->is_microcontroller || t->chaos % 3 == 1;
    ir_rewrite_graph(g, rule, &types);
    simplify_graph(g, NULL);
}

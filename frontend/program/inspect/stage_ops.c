/* Which of the user's ops went into a stage. */
#include "frontend/program/inspect/inspect.h"
#include <stdio.h>
#include <string.h>

static void note_stored(ir_map *stored, const block *b) {
    EACH (k, b->kernels)
        EACH (s, k->stages) {
            ir_map_put(stored, s->node, s);
            if (s->folded) ir_map_put(stored, s->folded->node, s);
            for (int i = 0; i < 2 && s->control && s->control->bodies[i]; i++)
                note_stored(stored, s->control->bodies[i]);
        }
}

op_finder op_finder_for(arena *a, const plan *p) {
    op_finder finder = {a, {.arena = a}};
    note_stored(&finder.stored, &p->main);
    note_stored(&finder.stored, &p->prepare);
    return finder;
}

static void add_op(arena *a, const ir_node *n, name_list *ops) {
    const ir_origin *origin = n->origin;
    char name[96];
    snprintf(name, sizeof name, "%s%s", origin && origin->backward ? "gradient of " : "",
             origin ? origin->op : ir_ops[n->op].name);
    EACH (listed, *ops)
        if (strcmp(listed, name) == 0) return;
    LIST_PUSH(a, *ops, arena_string(a, name));
}

void find_ops(const op_finder *finder, const stage *s, name_list *ops) {
    bool only_moves = s->exprs.count <= 1 && s->kind != STAGE_CONTRACT;
    ir_list inlined =
        ir_walk(finder->arena, only_moves ? 0 : s->node->operand_count, s->node->operands, &finder->stored);
    EACH (n, inlined)
        if (ir_kind(n) == IR_ELEMENTWISE || n->op == IR_GATHER) add_op(finder->arena, n, ops);
    add_op(finder->arena, s->node, ops);
    if (s->folded) find_ops(finder, s->folded, ops);
}

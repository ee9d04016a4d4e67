/* Decides which nodes are stored. Views never are. An elementwise node is computed inside its reader if it has one
 * reader that takes each element once, or if it is cheaper to compute again than to store. */
#include "passes/kernel/stages/stages.h"

enum {
    LARGEST_EXPRESSION = 160, /* nodes in one stage */
    SIZE_OF_A_REPAIR = 60,    /* it adds three axes, so a stage has room for two */
    DEEPEST_EXPRESSION = 96   /* building one recurses this deep */
};

/* How a node's readers take it. */
typedef struct demand {
    int indexing; /* readers with the same number read it at the same index of the same stage */
    int depth, *stage_size;
    const ir_origin *call;
    bool repeated; /* elements are read more than once */
    bool crossed;  /* one stage reads it at several indices */
    bool product;  /* by a contraction, which wants memory */
    bool forced, at_run_time;
} demand;

typedef struct analysis {
    demand demand;
    struct analysis *source; /* of the node under its views */
    bool is_used;            /* by anything but a view, among the nodes so far */
    bool is_formula;         /* it is computed from indices and single numbers alone */
    int readers;
    int cycles, large_loads; /* of computing it from what is stored */
} analysis;

typedef struct chooser {
    region *region;
    ir_map analyses;
    int indexings;
} chooser;

static void offer(chooser *c, const ir_node *n, demand more) {
    analysis *a = ir_map_get(&c->analyses, n);
    demand *d = &a->demand;
    if (a->readers++ == 0) {
        *d = more;
        return;
    }
    d->repeated |= more.repeated || more.indexing != d->indexing;
    d->crossed |= more.crossed || (more.indexing != d->indexing && more.stage_size == d->stage_size);
    d->product |= more.product;
    d->at_run_time |= more.at_run_time;
    d->forced |= more.forced || (c->region->planner->eager && more.call != d->call);
    d->depth = (int)max64(d->depth, more.depth);
}

static bool is_inlinable(const ir_node *n) {
    return ir_kind(n) == IR_ELEMENTWISE || n->op == IR_GATHER || n->op == IR_REPAIR;
}

static bool widens(const ir_node *n) { return n->op == IR_CAST && ir_bytes(n) >= ir_bytes(n->operands[0]); }

/* Levels as wider integers, with or without their zero point. */
static bool is_widened_level(const ir_node *n) {
    if (n->op == IR_SUB && ir_is_splat(n->operands[1], &(scalar){0})) n = n->operands[0];
    return n->op == IR_CAST && dtype_is_integer(n->dtype) && ir_bytes(n) > ir_bytes(n->operands[0]);
}

static bool is_new_level(const ir_node *n) {
    return n->op == IR_CAST && n->operands[0]->op == IR_MIN && ir_bytes(n) < ir_bytes(n->operands[0]);
}

/* Whether the node is stored, for now; `forced` is left set if that is final. */
static bool decide(const chooser *c, const ir_node *n, node_info *info, demand *d) {
    if (ir_kind(n) == IR_SOURCE && !info->destination) return false;
    if (d->stage_size && is_inlinable(n)) *d->stage_size += n->op == IR_REPAIR ? SIZE_OF_A_REPAIR : 1;
    bool too_large =
        d->depth >= DEEPEST_EXPRESSION || (d->stage_size && is_inlinable(n) && *d->stage_size > LARGEST_EXPRESSION);
    if (n->op == IR_REPAIR && (d->product || d->repeated)) return d->forced = true;
    if (info->destination || too_large || (!is_inlinable(n) && ir_kind(n) != IR_VIEW)) return d->forced = true;
    if (ir_kind(n) == IR_VIEW) return false;
    if (c->region->planner->eager && d->call != n->origin) return d->forced = true;
    if (d->product && ((info->frozen && !d->crossed) || widens(n))) return d->forced; /* packing computes it */
    d->forced |= d->product;
    if (c->region->planner->target->is_microcontroller &&
        !info->frozen) { /* it stores values where they are narrowest */
        d->forced |= is_new_level(n);
        if (is_widened_level(n)) return d->forced;
    }
    return d->forced || d->repeated || (info->frozen && d->at_run_time);
}

/* Padding that mirrors or wraps at a length is a gather, which takes few elements twice. */
static bool only_pads(const ir_node *gather) {
    int64_t size = gather->operands[0]->size;
    return gather->lengths && gather->size >= size && gather->size - size <= size / 8;
}

static void pass_down(chooser *c, const ir_node *n, const node_info *info, demand d) {
    if (info->stored)
        d = (demand){.indexing = ++c->indexings,
                     .stage_size =
                         arena_copy(c->analyses.arena, &(int){n->op == IR_REPAIR ? SIZE_OF_A_REPAIR : 0}, sizeof(int)),
                     .call = n->origin,
                     .at_run_time = !info->frozen};
    d.depth++;
    if (widens(n) && !info->stored && !info->frozen) { /* only a cast of what is stored stays in a product */
        d.forced |= d.product;
        d.product = false;
    }
    for (int i = 0; i < n->operand_count; i++) {
        demand down = d;
        if (ir_kind(n) != IR_ELEMENTWISE) down.indexing = ++c->indexings;
        down.repeated |= n->op == IR_BROADCAST || n->op == IR_WINDOW || (n->op == IR_GATHER && i == 0 && !only_pads(n));
        down.product |= ir_op_contracts(n->op) || n->op == IR_MIX || (n->op == IR_REPAIR && i < 2);
        down.forced |= ir_kind(n) == IR_CONTROL || n->op == IR_BARRIER || (n->op == IR_CHECK && i == 1);
        offer(c, n->operands[i], down);
    }
}

/* A loop's step can only update a matrix in place if the row or column that it works with was taken out first. */
static bool is_part_of_a_carry(const ir_node *n) {
    if (n->op != IR_GATHER) return false;
    const ir_node *x = n->operands[0];
    while (x->op == IR_PERMUTE || x->op == IR_HINT) x = x->operands[0];
    return x->op == IR_ARGUMENT && n->size < x->size;
}

static void reconsider(const chooser *c, const ir_node *n, node_info *info) {
    analysis *a = ir_map_get(&c->analyses, n);
    a->cycles = ir_ops[n->op].cost;
    for (int i = 0; i < (ir_kind(n) == IR_VIEW ? 1 : n->operand_count); i++) {
        const analysis *operand = ir_map_get(&c->analyses, n->operands[i]);
        if (i > 0 && n->operands[i] == n->operands[0]) continue;
        a->cycles = (int)min64(a->cycles + operand->cycles, 1000);
        a->large_loads = n->op == IR_BROADCAST ? 0 : (int)min64(a->large_loads + operand->large_loads, 1000);
    }
    if (info->stored && !a->demand.forced && a->cycles <= CYCLES_WORTH_REPEATING && a->large_loads <= 1 &&
        n->op != IR_BITCAST && !is_part_of_a_carry(n))
        info->stored = false;
    info->is_put_off = info->stored && info->lodges && is_inlinable(n);
    if (!info->stored && !info->lodges && (ir_kind(n) != IR_SOURCE || n->op == IR_IOTA)) return;
    a->cycles = 0;
    a->large_loads = n->size > 1;
}

static bool is_frozen(const region *r, const ir_node *n, const node_info *info) {
    if (info->value) return info->value->buffer->frozen;
    if (info->destination || r->block != &r->planner->plan->main || r->planner->runs_once || ir_kind(n) == IR_CONTROL ||
        n->op == IR_CHECK || ir_op_takes_lengths(n->op))
        return false;
    for (int i = 0; i < n->operand_count; i++)
        if (!info_of(r, n->operands[i])->frozen) return false;
    return true;
}

static bool is_padding_of(const ir_node *n, int piece) {
    for (int i = 0; i < n->operand_count && n->op == IR_CONCAT; i++)
        if (i != piece && !ir_is_splat(n->operands[i], &(scalar){0})) return false;
    return n->op == IR_CONCAT;
}

/* For each operand that `n` is the first to use, other than through views. */
static void find_lodgers(chooser *c, const ir_node *n) {
    for (int i = 0; i < n->operand_count; i++) {
        const ir_node *x = n->operands[i];
        analysis *source = ((analysis *)ir_map_get(&c->analyses, x))->source;
        if (source->is_used) continue;
        source->is_used = true;
        if (!is_padding_of(n, i)) continue;

        x = lodger_under(x);
        node_info *info = info_of(c->region, x);
        info->lodges = x->size > 1 && !info->destination && !c->region->planner->eager &&
                       (is_inlinable(x) || x->op == IR_REDUCE || ir_op_contracts(x->op));
    }
}

static bool can_share_a_buffer(const region *r, const ir_node *n) {
    const node_info *info = info_of(r, n);
    if (n->op != IR_CONCAT || info->destination || info->enclosing || info->keeps_order || info->frozen) return false;
    for (int i = 0; i < n->operand_count; i++)
        if (ir_is_splat(n->operands[i], &(scalar){0})) return false;
    return true;
}

static void grow_first_part(const region *r, const ir_node *n) {
    if (!can_share_a_buffer(r, n)) return;
    const ir_node *first = n->operands[0];
    if (can_share_a_buffer(r, first) && first->attrs[0] == n->attrs[0] && !info_of(r, first)->longer)
        info_of(r, first)->longer = n;
}

static bool is_formula(const chooser *c, const ir_node *n) {
    if (ir_kind(n) == IR_SOURCE) return n->op == IR_IOTA || (n->op == IR_CONSTANT && n->size == 1);
    for (int i = 0; i < n->operand_count; i++)
        if (!((const analysis *)ir_map_get(&c->analyses, n->operands[i]))->is_formula) return false;
    return true;
}

void choose_stored_nodes(region *r) {
    arena *scratch = r->planner->temporary;
    chooser c = {.region = r, .analyses.arena = scratch};
    EACH (n, r->nodes) {
        analysis *a = ARENA_NEW(scratch, analysis, 1);
        ir_map_put(&c.analyses, n, a);
        a->source = ir_kind(n) == IR_VIEW ? ((analysis *)ir_map_get(&c.analyses, n->operands[0]))->source : a;
        if (ir_kind(n) != IR_VIEW) find_lodgers(&c, n);
        info_of(r, n)->frozen = is_frozen(r, n, info_of(r, n));
        a->is_formula = is_formula(&c, n);
    }
    for (int at = r->nodes.count - 1; at >= 0; at--) {
        const ir_node *n = r->nodes.items[at];
        analysis *a = ir_map_get(&c.analyses, n);
        node_info *info = info_of(r, n);
        if (!a->readers && !info->destination) a->demand.forced = true; /* a result that is copied from here */
        /* Packing ahead follows loads, so a table that has none would be computed again for each tile. */
        bool is_table = a->is_formula && info->frozen && is_inlinable(n) && n->size > LONGEST_UNROLLED_STEP;
        a->demand.forced |= a->demand.product && is_table;
        info->stored = decide(&c, n, info, &a->demand);
        pass_down(&c, n, info, a->demand);
        for (int i = 0; i < n->operand_count && n->op == IR_CONCAT; i++)
            if (n->operands[i]->op == IR_CONCAT) info_of(r, n->operands[i])->enclosing = info;
        for (int i = 0; i < n->operand_count; i++)
            info_of(r, n->operands[i])->leads_to_product |= info->leads_to_product || ir_op_contracts(n->op);
        if (n->op == IR_MIX) info_of(r, mixed_source(n))->keeps_order = true;
        if (a->readers > 1 || info->destination) info->enclosing = NULL;
    }
    EACH (n, r->nodes) {
        reconsider(&c, n, info_of(r, n));
        grow_first_part(r, n);
    }
}

/* The parts of a concatenation, and of those nested in it, each write their own region of one buffer. Constant parts
 * around the others are padding: they get no stage, and become the buffer's border. */
#include "passes/kernel/stages/stages.h"

typedef struct piece {
    const ir_node *node;
    ir_dims start;
    draft *draft;
} piece;
typedef LIST(piece) piece_list;

static piece_list find_pieces(region *r, const ir_node *n) {
    arena *scratch = r->planner->temporary;
    piece_list pending = {0}, pieces = {0};
    LIST_PUSH(scratch, pending, ((piece){.node = n}));
    EACH (part, pending) {
        if (part.node != n && (!info_of(r, part.node)->enclosing || info_of(r, part.node)->value)) {
            part.draft = draft_over(r, STAGE_MAP, n, part.node, 0, AXIS_OUTPUT);
            LIST_PUSH(scratch, pieces, part);
            continue;
        }
        for (int i = 0; i < part.node->operand_count; i++) {
            LIST_PUSH(scratch, pending, ((piece){part.node->operands[i], part.start, NULL}));
            part.start.at[part.node->attrs[0]] += part.node->operands[i]->shape[part.node->attrs[0]];
        }
    }
    return pieces;
}

static int64_t largest_read(const piece *part) {
    int64_t elements = 0;
    EACH (x, part->draft->stage.accesses)
        if (x.buffer && !x.writes) elements = max64(elements, min64(x.buffer->size, part->node->size));
    return elements;
}

/* Of pieces that are equally large, one that repeats a small value says least about a good order. */
static const piece *largest_with_a_load(piece_list pieces) {
    const piece *largest = NULL;
    for (const piece *part = pieces.items; part < pieces.items + pieces.count; part++)
        if (largest_read(part) > (largest ? largest_read(largest) : 0)) largest = part;
    return largest;
}

/* The smallest box around the pieces that are not constant. */
typedef struct box {
    ir_dims start, end;
} box;

static box box_of_data(const ir_node *n, piece_list pieces) {
    box inside = {ir_dims_of(n), {.rank = n->rank}};
    EACH (part, pieces)
        for (int d = 0; d < n->rank && !ir_is_splat(part.node, &(scalar){0}); d++) {
            inside.start.at[d] = min64(inside.start.at[d], part.start.at[d]);
            inside.end.at[d] = max64(inside.end.at[d], part.start.at[d] + part.node->shape[d]);
        }
    return inside;
}

static bool lies_inside(const box *b, piece part) {
    for (int d = 0; d < b->start.rank; d++)
        if (part.start.at[d] < b->start.at[d] || part.start.at[d] + part.node->shape[d] > b->end.at[d]) return false;
    return true;
}

/* Whether the pieces inside the box fill it, and all others are one constant. */
static bool is_padding(const box *inside, piece_list pieces, scalar *value) {
    int64_t room = 1, outside = 0;
    for (int d = 0; d < inside->start.rank; d++) room *= max64(0, inside->end.at[d] - inside->start.at[d]);
    if (!room) return false;
    EACH (part, pieces) {
        scalar own;
        if (lies_inside(inside, part)) {
            room -= part.node->size;
            continue;
        }
        if (!ir_is_splat(part.node, &own) || (outside++ && own.u != value->u)) return false;
        *value = own;
    }
    return outside && !room;
}

static border *border_around(arena *a, const ir_node *n, const box *inside, ir_dims order, const int64_t *strides,
                             scalar value) {
    border *frame = ARENA_NEW(a, border, 1);
    frame->value = value;
    for (int k = order.rank - 1; k >= 0; k--) {
        int d = (int)order.at[k];
        struct border_axis own = {strides[d], n->shape[d], inside->start.at[d], n->shape[d] - inside->end.at[d]};
        struct border_axis *last = frame->rank ? &frame->axes[frame->rank - 1] : NULL;
        if (last && !last->before && !last->after && !own.before && !own.after)
            *last = (struct border_axis){own.stride, last->extent * own.extent, 0, 0};
        else if (own.extent > 1)
            frame->axes[frame->rank++] = own;
    }
    return frame;
}

const ir_node *lodger_under(const ir_node *piece) {
    while (piece->op == IR_PERMUTE) piece = piece->operands[0];
    while (piece->op == IR_RESHAPE || piece->op == IR_HINT) piece = piece->operands[0];
    return piece;
}

/* A hint on the way may cut off what the lodger's other readers need. */
static bool holds_all_of_lodger(const ir_node *piece) {
    for (const ir_node *n = piece, *lodger = lodger_under(piece); n != lodger; n = n->operands[0])
        if (n->op == IR_HINT && !ir_reaches_as_far(n, n->operands[0])) return false;
    return true;
}

static void move_in(region *r, const ir_node *x, const stage_access *store, const int64_t *strides) {
    node_info *info = info_of(r, lodger_under(x));
    if (!info->lodges || info->frozen != store->buffer->frozen || !holds_all_of_lodger(x)) return;
    ir_dims own = {.rank = x->rank};
    for (int d = 0; d < x->rank; d++) own.at[d] = strides[d];
    for (; x->op == IR_PERMUTE; x = x->operands[0]) {
        ir_dims outer = own;
        for (int d = 0; d < x->rank; d++) own.at[x->attrs[d]] = outer.at[d];
    }

    info->lodges = false;
    info->value = ARENA_NEW(r->planner->arena, stored_value, 1);
    *info->value = (stored_value){store->buffer, .is_part = true, .offset = store->index.offset};
    for (int d = 0; d < x->rank; d++) add_run(info->value, x->shape[d], own.at[d]);
}

stored_value *store_concat(region *r, const ir_node *n, buffer *destination) {
    planner *p = r->planner;
    piece_list pieces = find_pieces(r, n);
    node_info *info = info_of(r, n), *prefix = info_of(r, n->operands[0]);
    if (prefix->longer != n) prefix = NULL;
    const ir_node *longest = n;
    while (info_of(r, longest)->longer) longest = info_of(r, longest)->longer;

    const piece *leader = destination || info->keeps_order ? NULL : largest_with_a_load(pieces);
    ir_dims order = dimension_order(n, leader ? leader->draft : NULL);
    int64_t *strides = ARENA_NEW(p->arena, int64_t, n->rank), stride = 1;
    for (int k = 0; k < n->rank; stride *= longest->shape[order.at[k++]])
        strides[order.at[k]] = prefix ? prefix->shared_strides[order.at[k]] : stride;
    info->shared_strides = strides;

    stored_value *value = ARENA_NEW(p->arena, stored_value, 1);
    value->buffer = destination ? destination : prefix ? prefix->value->buffer : temporary_for(r, longest);
    value->is_part = longest != n;
    value->buffer->grows |= value->is_part;
    for (int d = 0; d < n->rank; d++)
        if (n->shape[d] > 1) add_run(value, n->shape[d], strides[d]);

    box inside = box_of_data(n, pieces);
    scalar padding = {0};
    if (!info->destination && !value->buffer->grows && n->rank <= KN_MAX_RANK &&
        is_padding(&inside, pieces, &padding)) {
        border *frame = border_around(p->arena, n, &inside, order, strides, padding);
        EACH (part, pieces) frame->parts += lies_inside(&inside, part);
        value->buffer->border = frame;
    }

    EACH (part, pieces) {
        if ((value->buffer->border && !lies_inside(&inside, part)) || (prefix && part_at == 0)) continue;
        stage *s = &part.draft->stage;
        s->accesses.items[0] =
            (stage_access){value->buffer, true, .index = weighted_sum(n->rank, part.draft->index, strides)};
        for (int d = 0; d < n->rank; d++) s->accesses.items[0].index.offset += part.start.at[d] * strides[d];
        if (ir_kind(part.node) == IR_ELEMENTWISE) s->node = part.node;
        s->block = block_for(r, n);
        lay_out_operands(p, s);
        add_stage(p, s->block, s);
        if (value->buffer->border) move_in(r, part.node, &s->accesses.items[0], strides);
    }
    return value;
}

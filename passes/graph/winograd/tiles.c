/* The pass itself: it spells a convolution as mixes of tiles, and a product between them. */
#include "passes/graph/lengths/hints.h"
#include "passes/graph/winograd/winograd.h"

static ir_node *mixed(const convolution *c, const form *f, ir_node *x, matrix_kind kind, bool transposed, int rows,
                      int columns) {
    ir_node *operands[] = {x, matrix_for(c, f, kind, 0, transposed), NULL};
    operands[2] = matrix_for(c, f, kind, 1, transposed);
    return ir_add(x->graph, &(ir_node){.op = IR_MIX,
                                       .operand_count = 3,
                                       .operands = operands,
                                       .attr_count = 2,
                                       .attrs = (int64_t[]){rows, columns}});
}

static ir_node *takes_light_form(const convolution *c) {
    ir_node *positions = NULL;
    for (int role = BATCH; role <= WIDTH; role++)
        if (c->length[role]) positions = positions ? ir_binary(IR_MUL, positions, c->length[role]) : c->length[role];
    return ir_binary(IR_LE, positions, ir_length(positions->graph, c->light_up_to));
}

/* x starts with the batch, the height and the width. None of it is needed in runs that take the other form. */
static ir_node *only_in_form(const convolution *c, const form *f, ir_node *x) {
    if (!c->light_up_to) return x;
    int axis = c->length[BATCH] ? BATCH : c->length[HEIGHT] ? HEIGHT : WIDTH;
    bool is_light = f == &c->light;
    ir_node *lengths[] = {ir_length(x->graph, 0), ir_length_of(x, axis)};
    return lengths[1] ? hinted(x, axis, ir_select(takes_light_form(c), lengths[is_light], lengths[!is_light])) : x;
}

/* From [batch, height, width, channels] to [batch, tile row, tile column, point, point, channels]. */
static ir_node *mixed_tiles(const convolution *c, const form *f, ir_node *x, matrix_kind kind) {
    for (int d = 0; d < 2; d++)
        x = ir_window(x, 1 + d, kind == OF_INPUT ? points_along(c, f, d) : f->tile[d], f->tile[d], 1);
    for (int d = 0; d < 2; d++)
        if (c->length[HEIGHT + d]) x = hinted(x, 1 + d, ir_steps_below(c->length[HEIGHT + d], f->tile[d]));
    return mixed(c, f, ir_permute(only_in_form(c, f, x), IR_DIMS(0, 1, 2, 4, 5, 3)), kind, false, 3, 4);
}

/* The results that whole tiles add. */
static int64_t overhang(const convolution *c, int d) {
    int64_t size = c->size[HEIGHT + d];
    return max64(round_up(size, c->usual.tile[d]), round_up(size, max64(1, c->light.tile[d]))) - size;
}

/* The direct product, whose result has these roles. Its labels are the roles, with those first. */
static ir_node *direct_product(const convolution *c, ir_dims of_result, ir_node *padded, ir_node *other,
                               ir_dims of_other) {
    for (int d = 0; d < 2; d++) padded = ir_slice(padded, 1 + d, 0, padded->shape[1 + d] - overhang(c, d), 1);
    for (int d = 0; d < 2; d++) padded = ir_window(padded, 1 + d, c->size[TAP_ROW + d], 1, 1);
    for (int role = BATCH; role <= WIDTH; role++) /* else the zeros for whole tiles would count as results */
        if (c->length[role] || c->gives_weights) padded = hinted(padded, role, c->length[role]);

    int64_t label[ROLES], attrs[1 + OUT + 4] = {of_result.rank}, next = of_result.rank;
    for (int role = 0; role < ROLES; role++)
        if (!has_label(of_result, role)) label[role] = next++;
    for (int i = 0; i < of_result.rank; i++) label[of_result.at[i]] = i;
    for (int role = 0; role < OUT; role++) attrs[1 + role] = label[role];
    for (int i = 0; i < of_other.rank; i++) attrs[1 + OUT + i] = label[of_other.at[i]];

    return ir_add(other->graph, &(ir_node){.op = IR_CONTRACT,
                                           .operand_count = 2,
                                           .operands = (ir_node *[]){padded, other},
                                           .attr_count = COUNT_OF(attrs),
                                           .attrs = attrs});
}

static ir_node *repaired(const ir_node *direct, ir_node *guess) {
    ir_node *operands[] = {direct->operands[0], direct->operands[1], guess};
    return ir_add(guess->graph, &(ir_node){.op = IR_REPAIR,
                                           .operand_count = 3,
                                           .operands = operands,
                                           .attr_count = direct->attr_count,
                                           .attrs = direct->attrs});
}

static ir_node *convolve_tiles(const convolution *c, const form *f, ir_node *padded) {
    ir_node *weights = arranged(c, c->other, c->other_labels, IR_DIMS(IN, TAP_ROW, TAP_COLUMN, OUT));
    ir_node *inputs = mixed_tiles(c, f, padded, OF_INPUT);
    ir_node *products = ir_contract(inputs, IR_DIMS(0, 1, 2, 3, 4, 6), mixed(c, f, weights, OF_WEIGHT, false, 1, 2),
                                    IR_DIMS(6, 3, 4, 5), 6);

    ir_node *y = mixed(c, f, ir_permute(products, IR_DIMS(0, 1, 3, 2, 4, 5)), OF_OUTPUT, true, 2, 4);
    y = ir_reshape(y, IR_DIMS(y->shape[0], y->shape[1] * y->shape[2], y->shape[3] * y->shape[4], y->shape[5]));
    for (int d = 0; d < 2; d++) y = ir_slice(y, 1 + d, 0, c->size[HEIGHT + d], 1);
    return y;
}

/* Its readers go on to the end of the other form's tiles, and whatever lies there would have them repair it if it is
 * not finite. A mask would be dropped as idle. */
static ir_node *with_zeros_past_sides(ir_node *y) {
    ir_node *exists = NULL;
    for (int role = HEIGHT; role <= WIDTH; role++) {
        ir_node *length = ir_length_of(y, role);
        if (!length) continue;
        ir_node *own = ir_broadcast(is_before(places_along(y, role, length), length), ir_dims_of(y));
        exists = exists ? ir_binary(IR_AND, exists, own) : own;
    }
    return exists ? ir_select(exists, y, ir_like(y, 0)) : y;
}

static ir_node *in_either_form(const convolution *c, ir_node *padded, const ir_node *direct, ir_node *usual) {
    ir_node *forms[] = {NULL, usual};
    if (is_direct(&c->light))
        forms[0] = ir_with_operands(
            direct, (ir_node *[]){only_in_form(c, &c->light, direct->operands[0]), direct->operands[1]});
    else
        forms[0] = convolve_tiles(c, &c->light, padded);

    for (int i = 0; i < 2; i++)
        for (int role = BATCH; role <= WIDTH; role++) forms[i] = hinted(forms[i], role, c->length[role]);
    return ir_select(ir_broadcast(takes_light_form(c), ir_dims_of(usual)), with_zeros_past_sides(forms[0]), forms[1]);
}

static ir_node *convolve(const convolution *c, ir_node *padded) {
    ir_node *guess = convolve_tiles(c, &c->usual, padded);
    ir_dims as_given = IR_DIMS(OUT, IN, TAP_ROW, TAP_COLUMN), of_result = IR_DIMS(BATCH, HEIGHT, WIDTH, OUT);
    ir_node *direct = direct_product(c, of_result, padded, arranged(c, c->other, c->other_labels, as_given), as_given);

    if (c->light_up_to) guess = in_either_form(c, padded, direct, guess);
    return as_result(c, repaired(direct, guess), of_result);
}

/* The sum over the samples and the tiles ends with those that exist. */
static ir_node *masked_tiles(const convolution *c, ir_node *tiles) {
    for (int role = BATCH; role <= WIDTH; role++) {
        ir_node *end = tiles->shape[role] > 1 ? c->length[role] : NULL;
        if (end && role != BATCH) end = ir_steps_below(end, c->usual.tile[role - HEIGHT]);
        tiles = masked(tiles, role, end, ir_full(tiles->graph, tiles->dtype, IR_NO_DIMS, 0));
    }
    return tiles;
}

static ir_node *weight_gradient(const convolution *c, ir_node *padded) {
    const form *f = &c->usual;
    ir_dims of_cotangent = IR_DIMS(BATCH, HEIGHT, WIDTH, OUT);
    ir_node *whole = arranged(c, c->other, c->other_labels, of_cotangent);
    for (int role = BATCH; role <= WIDTH; role++)
        if (c->length[role]) whole = hinted(whole, role, c->length[role]);
    for (int d = 1; d >= 0; d--)
        if (c->length[HEIGHT + d]) whole = with_zeros_behind(whole, 1 + d, f->tile[d]);
    for (int d = 1; d >= 0; d--) whole = ir_pad_zeros(whole, 1 + d, 0, overhang(c, d));

    /* The forward pass has the same tiles, but they are larger than the input, and better made again than kept. */
    ir_node *outputs = mixed_tiles(c, f, whole, OF_OUTPUT),
            *inputs = mixed_tiles(c, f, ir_binary(IR_BARRIER, padded, outputs), OF_INPUT);
    ir_node *products = ir_contract(masked_tiles(c, inputs), IR_DIMS(4, 5, 6, 1, 2, 0), masked_tiles(c, outputs),
                                    IR_DIMS(4, 5, 6, 1, 2, 3), 4);
    ir_node *gradient = mixed(c, f, products, OF_WEIGHT, true, 1, 2);

    /* The repair reads what has to be kept anyway, and no copy that only puts the channels last. */
    if (!overhang(c, 0) && !overhang(c, 1) && !c->length[HEIGHT] && !c->length[WIDTH]) {
        of_cotangent = IR_DIMS(BATCH, OUT, HEIGHT, WIDTH);
        whole = arranged(c, c->other, c->other_labels, of_cotangent);
    } else {
        for (int d = 0; d < 2; d++) whole = ir_slice(whole, 1 + d, 0, c->size[HEIGHT + d], 1);
    }
    ir_dims of_result = IR_DIMS(IN, TAP_ROW, TAP_COLUMN, OUT);
    return as_result(c, repaired(direct_product(c, of_result, padded, whole, of_cotangent), gradient), of_result);
}

static ir_node *transformed(const convolution *c) {
    ir_node *padded = arranged(c, c->input, c->input_labels, IR_DIMS(BATCH, HEIGHT, WIDTH, IN));
    for (int d = 1; d >= 0; d--) padded = ir_pad_zeros(padded, 1 + d, c->before[d], c->after[d] + overhang(c, d));
    return c->gives_weights ? weight_gradient(c, padded) : convolve(c, padded);
}

/* ---- The pass ---- */

typedef struct search {
    const target *target;
    int64_t image_divisor;
    ir_map changing; /* the nodes that differ from run to run */
} search;

static ir_node *rule(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    search *s = r->context;
    bool changes = old->op == IR_INPUT || old->op == IR_STATE || old->op == IR_ARGUMENT ||
                   (old->op == IR_PARAMETER && ir_find_variable(r->into, old->name)->update);
    for (int i = 0; i < old->operand_count; i++) changes |= ir_map_get(&s->changing, old->operands[i]) != NULL;
    if (changes) ir_map_put(&s->changing, old, s);
    if (old->op != IR_CONTRACT || !dtype_is_float(old->dtype)) return NULL;

    const ir_node *n = ir_add(r->into, described);
    for (int side = 0; side < 2; side++) {
        convolution c;
        if (!read_convolution(&c, n, side)) continue;
        c.image_divisor = s->image_divisor;
        if (choose_forms(&c, s->target, c.gives_weights || ir_map_get(&s->changing, old->operands[!side])))
            return transformed(&c);
    }
    return NULL;
}

void use_winograd(ir_graph *g, void *machine) {
    ir_list roots = ir_roots(&g->scratch, g), nodes = ir_walk(&g->scratch, roots.count, roots.items, NULL);
    ir_rewrite_graph(g, rule, &(search){machine, image_divisor(nodes), {.arena = &g->scratch}});
}

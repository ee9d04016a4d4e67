/* ir_add and ir_add_body check every node and body, so the parser checks only what ties them to the graph. Its memory
 * grows with the text that it has read, never with a size that the text claims. */
#include "ir/text/parse.h"
#include "ir/text/print.h"
#include "ir/text/scanner.h"
#include "ir/text/version_1.h"
#include "runtime/weights.h"
#include <limits.h>
#include <string.h>

typedef struct named_value {
    ir_node *node;
    const ir_node *argument, *named_source; /* one of each that it depends on, if any */
} named_value;

typedef struct parser {
    scanner s;
    const ir_text *source;
    ir_graph *graph;
    kn_weights *tensors;
    name_table values, origins;
    int64_t version;
    text data;      /* of the constant being read */
    int body_nodes; /* bodies can share nodes, and each is checked in full */
} parser;

/* A node's line, as far as it has been read. */
typedef struct statement {
    ir_node node;
    named_value *value;
    position at_op, at_type;
    bool has_type;
    int64_t shape[IR_MAX_RANK];
    ir_origin *origin;
} statement;

static void check_graph(parser *p, position at) {
    if (!ir_failed(p->graph)) return;
    p->s.token = at;
    const kn_error *error = &p->graph->error;
    scan_fail_as(&p->s, error->status == KN_ERROR_INVALID ? KN_ERROR_FORMAT : error->status, "%s", error->message);
}

/* The name after a % or @ that has just been taken; errors point at the sign. */
static const char *parse_label(parser *p) {
    position sign = p->s.token;
    const char *name = scan_word(&p->s, "a name");
    p->s.token = sign;
    return name;
}

static const named_value *parse_value(parser *p) {
    if (!scan_accept(&p->s, '%')) scan_expected(&p->s, "a value, such as %0");
    const named_value *value = names_get(&p->values, parse_label(p));
    if (!value || !value->node) scan_fail(&p->s, "%%%s is not defined yet", p->s.word);
    return value;
}

/* Notes in `user`, if that is not NULL, what the values depend on. */
static ir_list parse_values(parser *p, named_value *user) {
    ir_list nodes = {0};
    for (; scan_peek(&p->s) == '%'; scan_accept(&p->s, ',')) {
        const named_value *value = parse_value(p);
        LIST_PUSH(p->s.arena, nodes, value->node);
        if (user && !user->argument) user->argument = value->argument;
        if (user && !user->named_source) user->named_source = value->named_source;
    }
    return nodes;
}

static ir_op parse_op(parser *p) {
    const char *name = scan_word(&p->s, "an op");
    for (int op = 0; op < IR_OP_COUNT; op++)
        if (strcmp(ir_ops[op].name, name) == 0 && !ir_op_is_internal((ir_op)op)) return (ir_op)op;
    scan_fail(&p->s, "there is no op '%s'", name);
}

static void parse_attributes(parser *p, ir_node *n) {
    LIST(int64_t) attrs = {0};
    if (ir_op_is_numbered(n->op))
        LIST_PUSH(p->s.arena, attrs, ++p->graph->serial);
    else if (scan_accept(&p->s, '{'))
        for (; !scan_accept(&p->s, '}'); scan_accept(&p->s, ','))
            LIST_PUSH(p->s.arena, attrs,
                      n->op == IR_REDUCE && !attrs.count ? (int64_t)parse_op(p) : scan_integer(&p->s));
    n->attrs = attrs.items;
    n->attr_count = attrs.count;
}

static void parse_type(parser *p, statement *st) {
    ir_node *n = &st->node;
    const char *name = scan_word(&p->s, "a type, such as f32[2,3]");
    st->at_type = p->s.token;
    st->has_type = true;
    for (n->dtype = KN_BOOL; strcmp(kn_dtype_name(n->dtype), name) != 0; n->dtype++)
        if (n->dtype == KN_C128) scan_fail(&p->s, "there is no type '%s'", name);
    scan_expect(&p->s, '[');
    for (; !scan_accept(&p->s, ']'); scan_accept(&p->s, ',')) {
        if (n->rank == IR_MAX_RANK) scan_fail(&p->s, "a type may have at most %d dimensions", IR_MAX_RANK);
        st->shape[n->rank++] = scan_integer(&p->s);
    }
    n->size = dims_size(n->rank, st->shape);
    p->s.token = st->at_type;
    if (n->size < 0) scan_fail(&p->s, "%s has a negative dimension or too many elements", IR_TYPE(n));
}

static const kn_tensor *find_tensor(parser *p, const char *name) {
    const kn_tensor *tensor = kn_weights_find(p->tensors, name);
    if (!p->tensors) scan_fail(&p->s, "tensor \"%s\" is stored, but no `tensors` line names a file", name);
    if (!tensor) scan_fail(&p->s, "tensor \"%s\" is missing from the tensor file", name);
    return tensor;
}

static const void *parse_stored_data(parser *p, const ir_node *n) {
    const kn_tensor *t = find_tensor(p, scan_string(&p->s));
    bool flat = n->rank > KN_MAX_RANK;
    if (t->dtype != n->dtype ||
        !dims_equal(t->shape.rank, t->shape.dims, flat ? 1 : n->rank, flat ? &n->size : n->shape))
        scan_fail(&p->s, "tensor \"%s\" is %s in the tensor file, not %s", t->name, TENSOR_TYPE(t), IR_TYPE(n));
    return t->data;
}

static const void *parse_data(parser *p, const ir_node *n) {
    if (scan_keyword(&p->s, "stored")) return parse_stored_data(p, n);
    kn_dtype part = dtype_part(n->dtype);
    long long wanted = n->size * (part == n->dtype ? 1 : 2), count = 0;
    p->data.length = 0;
    scan_expect(&p->s, '[');
    for (scan_blank_lines(&p->s); !scan_accept(&p->s, ']'); scan_blank_lines(&p->s)) {
        uint64_t bits = scan_number(&p->s, part);
        if (count++ == wanted) scan_fail(&p->s, "%s takes only %lld numbers", IR_TYPE(n), wanted);
        text_append(&p->data, (const char *)&bits, kn_dtype_size(part));
        scan_accept(&p->s, ',');
    }
    if (count < wanted) scan_fail(&p->s, "%s takes %lld numbers, not %lld", IR_TYPE(n), wanted, count);
    if (p->data.failed) scan_fail_as(&p->s, KN_ERROR_MEMORY, "out of memory");
    return p->data.data;
}

/* A line that names no origin is an op of its own, and is where its errors point. */
static ir_origin *parse_origin_of(parser *p, const statement *st) {
    if (!scan_accept(&p->s, '@'))
        return ir_add_origin(p->graph, (ir_origin){.op = ir_ops[st->node.op].name,
                                                   .scope = "",
                                                   .file = p->s.path,
                                                   .line = (int)min64(st->at_op.line, INT_MAX)});
    ir_origin *origin = names_get(&p->origins, parse_label(p));
    if (!origin && strcmp(p->s.word, "0") != 0) scan_fail(&p->s, "@%s is not defined yet", p->s.word);
    return origin;
}

static void parse_origin(parser *p) {
    scanner *s = &p->s;
    const char *name = arena_string(s->arena, parse_label(p));
    if (names_get(&p->origins, name) || strcmp(name, "0") == 0) scan_fail(s, "@%s is defined already", name);
    scan_expect(s, '=');
    ir_origin origin = {.backward = scan_keyword(s, "gradient")};
    origin.op = scan_string(s);
    origin.scope = scan_keyword(s, "in") ? scan_string(s) : "";
    if (scan_keyword(s, "at")) {
        origin.file = scan_string(s);
        scan_expect(s, ':');
        origin.line = (int)scan_number(s, KN_I32);
    }
    names_put(s->arena, &p->origins, name, ir_add_origin(p->graph, origin));
    check_graph(p, s->token);
    scan_line_end(s);
}

static bool parse_definition(parser *p, int depth);

static const ir_body *parse_body(parser *p, int depth) {
    if (depth > IR_MAX_NESTING) scan_fail(&p->s, "bodies nest more than %d deep", IR_MAX_NESTING);
    scan_line_end(&p->s);
    while (parse_definition(p, depth)) {
    }
    if (!scan_keyword(&p->s, "return")) scan_expected(&p->s, "a definition or 'return'");
    position at = p->s.token;
    ir_list results = parse_values(p, NULL),
            arguments = scan_keyword(&p->s, "for") ? parse_values(p, NULL) : (ir_list){0};
    scan_line_end(&p->s);
    const ir_body *body = ir_add_body(p->graph, arguments.count, arguments.items, results.count, results.items);
    if (body && (p->body_nodes += body->size) > IR_MAX_NODES)
        ir_fail(p->graph, "the bodies have more than %d nodes", IR_MAX_NODES);
    check_graph(p, at);
    return body;
}

static void parse_name(parser *p, ir_node *n) {
    if (!ir_op_is_declared(n->op) && n->op != IR_CHECK && n->op != IR_RANK_MEAN && n->op != IR_EXTERN) return;
    n->name = scan_string(&p->s);
    if (n->op == IR_EXTERN && !is_c_identifier(n->name))
        scan_fail(&p->s, "the name \"%s\" is not a C identifier", n->name);
    if (n->op == IR_EXTERN && after_prefix(n->name, "cblas_")) /* it would be linked, and called with other arguments */
        scan_fail(&p->s, "the name \"%s\" belongs to BLAS", n->name);
    if (ir_op_is_declared(n->op) &&
        (ir_find_variable(p->graph, n->name) || names_get(&p->graph->inputs_by_name, n->name)))
        scan_fail(&p->s, "\"%s\" is declared already", n->name);
}

static bool needs_type(ir_op op) {
    return ir_ops[op].kind == IR_SOURCE || op == IR_CAST || op == IR_BITCAST || ir_op_is_given_shape(op);
}

static void add_node(parser *p, const statement *st) {
    ir_graph *g = p->graph;
    const ir_node *given = &st->node;
    g->origin = st->origin;
    ir_node *n = ir_op_is_declared(given->op)
                     ? ir_declare(g, given->op, given->name, given->dtype, given->rank, given->shape)
                 : p->version == 1 ? ir_add_version_1(g, given)
                                   : ir_add(g, given);
    check_graph(p, st->at_op);
    if (st->has_type && !ir_same_type(n, given)) {
        p->s.token = st->at_type;
        scan_fail(&p->s, "the result is %s, not %s", IR_TYPE(n), IR_TYPE(given));
    }
    if (n->op == IR_WEAK && n->rank) {
        p->s.token = st->at_op;
        scan_fail(&p->s, "only a scalar can be weak, not %s", IR_TYPE(n));
    }
    st->value->node = n->op == IR_WEAK ? n->operands[0] : n; /* its uses have their types already */
    if (n->op == IR_ARGUMENT) st->value->argument = n;
    if (ir_op_is_declared(n->op)) st->value->named_source = n;
}

static void parse_node(parser *p, int depth) {
    scanner *s = &p->s;
    statement st = {.value = ARENA_NEW(s->arena, named_value, 1)};
    ir_node *n = &st.node;
    if (names_get(&p->values, parse_label(p))) scan_fail(s, "%%%s is defined already", s->word);
    names_put(s->arena, &p->values, arena_string(s->arena, s->word), st.value);
    scan_expect(s, '=');
    n->op = parse_op(p);
    n->shape = st.shape;
    st.at_op = s->token;
    ir_list operands = parse_values(p, st.value);
    n->operands = operands.items;
    n->operand_count = operands.count;
    parse_attributes(p, n);
    parse_name(p, n);
    if (ir_kind(n) != IR_CONTROL && scan_accept(s, ':'))
        parse_type(p, &st);
    else if (needs_type(n->op))
        scan_expected(s, "':' and a type");
    if (n->op == IR_CONSTANT) n->data = parse_data(p, n);
    st.origin = parse_origin_of(p, &st);
    scan_line_end(s);
    for (int b = 0; b < 2 && ir_kind(n) == IR_CONTROL && scan_keyword(s, "body"); b++)
        n->bodies[b] = parse_body(p, depth + 1);
    add_node(p, &st);
}

static bool parse_definition(parser *p, int depth) {
    if (scan_accept(&p->s, '%'))
        parse_node(p, depth);
    else if (scan_accept(&p->s, '@'))
        parse_origin(p);
    else
        return false;
    return true;
}

static const named_value *parse_outer_value(parser *p) {
    const named_value *value = parse_value(p);
    if (ir_kind(value->node) == IR_CONTROL)
        scan_fail(&p->s, "%%%s has several results; take one with `result`", p->s.word);
    if (value->argument) scan_fail(&p->s, "%%%s depends on an argument of a body", p->s.word);
    return value;
}

static void parse_output(parser *p) {
    const char *name = scan_string(&p->s);
    position at = p->s.token;
    ir_add_output(p->graph, name, parse_outer_value(p)->node);
    check_graph(p, at);
}

static ir_variable *parse_variable(parser *p) {
    const char *name = scan_string(&p->s);
    ir_variable *v = ir_find_variable(p->graph, name);
    if (!v) scan_fail(&p->s, "\"%s\" is not a parameter or a state", name);
    return v;
}

static void parse_assignment(parser *p, bool initial) {
    ir_variable *v = parse_variable(p);
    ir_node **slot = initial ? &v->initial : &v->update;
    if (*slot) scan_fail(&p->s, "\"%s\" has an %s already", v->node->name, initial ? "initial value" : "update");
    const named_value *value = parse_outer_value(p);
    if (!ir_same_type(value->node, v->node))
        scan_fail(&p->s, "\"%s\" is %s, not %s", v->node->name, IR_TYPE(v->node), IR_TYPE(value->node));
    if (value->node->lengths)
        scan_fail(&p->s, "\"%s\" has a fixed shape, but its value has a run-time length", v->node->name);
    if (initial && value->named_source)
        scan_fail(&p->s, "an initial value may not depend on \"%s\"", value->named_source->name);
    *slot = value->node;
}

static void parse_stored(parser *p) {
    ir_graph *g = p->graph;
    const ir_node *n = parse_variable(p)->node;
    const weight *w = weights_entry(p->tensors, n->name);
    bool needs_values = !w || w->tensor.dtype != n->dtype;
    const kn_tensor *t = needs_values ? find_tensor(p, n->name) : &w->tensor, wanted = ir_describe(n->name, n);
    if (!tensor_fits(t, &wanted, NULL))
        scan_fail(&p->s, "tensor \"%s\" is %s in the tensor file, not %s", n->name, TENSOR_TYPE(t), IR_TYPE(n));
    if (!g->stored) g->stored = kn_weights_new(0);
    if (!g->stored || !weights_share(g->stored, n->name, p->tensors, n->name, NULL)) ir_fail_memory(g);
    check_graph(p, p->s.token);
}

static void parse_untrained(parser *p) {
    ir_variable *v = parse_variable(p);
    if (v->node->op != IR_PARAMETER) scan_fail(&p->s, "\"%s\" is not a parameter", v->node->name);
    v->untrained = true;
}

static void parse_aliases(parser *p) {
    ir_graph *g = p->graph;
    ir_variable *v = parse_variable(p);
    do {
        const char *alias = ir_string(g, scan_string(&p->s));
        if (!LIST_PUSH(&g->arena, v->aliases, alias)) ir_fail_memory(g);
        check_graph(p, p->s.token);
    } while (scan_peek(&p->s) == '"');
}

static void parse_formless(parser *p) {
    scan_expect(&p->s, '@');
    p->graph->formless_layer = names_get(&p->origins, parse_label(p));
    if (!p->graph->formless_layer) scan_fail(&p->s, "@%s is not defined yet", p->s.word);
}

static void parse_binding(parser *p) {
    if (scan_keyword(&p->s, "output"))
        parse_output(p);
    else if (scan_keyword(&p->s, "update"))
        parse_assignment(p, false);
    else if (scan_keyword(&p->s, "initial"))
        parse_assignment(p, true);
    else if (scan_keyword(&p->s, "stored"))
        parse_stored(p);
    else if (scan_keyword(&p->s, "untrained"))
        parse_untrained(p);
    else if (scan_keyword(&p->s, "alias"))
        parse_aliases(p);
    else if (scan_keyword(&p->s, "formless"))
        parse_formless(p);
    else
        scan_expected(&p->s, "a definition, 'output', 'update', 'initial', 'stored', 'untrained', 'alias' or 'end'");
    scan_line_end(&p->s);
}

static void parse_header(parser *p) {
    scanner *s = &p->s;
    scan_blank_lines(s);
    if (!scan_keyword(s, "kiln")) scan_expected(s, "'kiln' and a version, which start a graph file");
    p->version = scan_integer(s);
    if (p->version < 1 || p->version > IR_TEXT_VERSION)
        scan_fail_as(s, KN_ERROR_UNSUPPORTED, "the format's version is %s, and this Kiln reads 1 to %d", s->word,
                     IR_TEXT_VERSION);
    scan_line_end(s);
    if (!scan_keyword(s, "tensors")) return;
    const char *name = scan_string(s);
    position at = s->token;
    uint64_t digest = scan_peek(s) == '0' ? scan_hexadecimal(s) : 0;
    s->token = at;
    if (!*name || strchr(name, '/'))
        scan_fail(s, "the tensor file has to lie beside the graph, so its name has no '/'");
    if (!p->source->open_tensors) scan_fail_as(s, KN_ERROR_INVALID, "text that has a tensor file needs kn_graph_load");
    kn_error why;
    if (!(p->tensors = p->source->open_tensors(s->path, name, digest, &why)))
        scan_fail_as(s, why.status, "%s", why.message);
    scan_line_end(s);
}

static bool parse_guarded(parser *p) {
    if (setjmp(p->s.arena->trap->jump)) return false;
    scan_start(&p->s, p->source->text, p->source->bytes);
    parse_header(p);
    while (!scan_keyword(&p->s, "end"))
        if (!parse_definition(p, 0)) parse_binding(p);
    scan_line_end(&p->s);
    if (scan_peek(&p->s) != -1) scan_expected(&p->s, "nothing after 'end'");
    p->graph->origin = NULL;
    return true;
}

ir_graph *ir_parse(const ir_text *source, kn_error *error) {
    arena scratch = {.trap = &(trap){.error = error}};
    parser p = {.s = {.path = source->path, .arena = &scratch}, .source = source, .graph = ir_graph_new()};
    bool ok = p.graph ? parse_guarded(&p) : error_no_memory(error);
    arena_free(&scratch);
    kn_free(p.data.data);
    kn_weights_free(p.tensors);
    if (!ok) ir_graph_free(p.graph);
    return ok ? p.graph : NULL;
}

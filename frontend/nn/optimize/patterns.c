/* Selecting variables by their names. */
#include "frontend/ops/call.h"
#include "runtime/host/locale.h"

/* Imported names may hold brackets, so a name also matches itself. */
static bool name_fits(const char *name, const char *glob) { return !strcmp(name, glob) || plain_glob_fits(glob, name); }

static bool fits(const ir_node *x, const char *glob) {
    const ir_variable *v = ir_find_variable(x->graph, x->name);
    for (int i = 0; v && i < v->aliases.count; i++)
        if (name_fits(v->aliases.items[i], glob)) return true;
    return name_fits(x->name, glob);
}

/* The graph's copy of the first glob, or NULL at the end or if memory ran out. Moves `pattern` past it. */
static const char *next_glob(ir_graph *g, const char **pattern) {
    if (!*pattern) return NULL;
    size_t length = strcspn(*pattern, ",");
    char *piece = memory_zeroed(length + 1);
    if (piece) memcpy(piece, *pattern, length);
    const char *glob = ir_string(g, piece);
    if (!glob) ir_fail_memory(g);
    kn_free(piece);
    *pattern = (*pattern)[length] ? *pattern + length + 1 : NULL;
    return glob;
}

bool kn_matches(kn_value x, const char *pattern) {
    if (!x || !pattern || !ir_op_is_declared(x->op)) return false;
    bool matches = *pattern == '!';
    for (const char *glob; (glob = next_glob(x->graph, &pattern));)
        if (fits(x, glob + (*glob == '!'))) matches = *glob != '!';
    return matches;
}

static bool fits_a_parameter(const ir_graph *g, const char *glob) {
    EACH (v, g->variables)
        if (kn_is_trained(v->node) && fits(v->node, glob)) return true;
    return false;
}

const kn_value *kn_select_parameters(kn_graph *g, const char *pattern, int *count) {
    if (count) *count = 0;
    if (!begin_in(g, "select_parameters")) return NULL;
    kn_value *found = new_values(g, g->variables.count);
    int selected = 0;
    if (!count) ir_fail(g, "the count is NULL");
    for (const char *rest = pattern, *glob; (glob = next_glob(g, &rest));)
        if (*glob != '!' && !fits_a_parameter(g, glob))
            ir_fail(g, "the pattern \"%s\" matches no parameter that is trained", glob);
    EACH (v, g->variables)
        if (found && kn_is_trained(v->node) && (!pattern || kn_matches(v->node, pattern))) found[selected++] = v->node;
    if (pattern && !selected) ir_fail(g, "the pattern \"%s\" matches no parameter that is trained", pattern);
    end_op(&g->poison);
    if (ir_failed(g)) return NULL;
    *count = selected;
    return found;
}

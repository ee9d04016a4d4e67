/* Selecting variables by their names. */
#include "frontend/nn/optimize/patterns.h"
#include "frontend/graph/lengths.h"
#include "frontend/ops/call.h"
#include "runtime/host/locale.h"

/* Imported names may hold brackets, so a name also matches itself. */
static bool name_fits(const char *name, const char *glob) { return !strcmp(name, glob) || plain_glob_fits(glob, name); }

static bool fits(named x, const char *glob) {
    const ir_variable *v = x.has_aliases ? ir_find_variable(x.value->graph, x.name) : NULL;
    for (int i = 0; v && i < v->aliases.count; i++)
        if (name_fits(v->aliases.items[i], glob)) return true;
    return name_fits(x.name, glob);
}

/* The graph's copy of the first glob, or NULL at the end or if memory ran out. Moves `pattern` past it. */
static const char *next_glob(ir_graph *g, const char **pattern) {
    if (!*pattern) return NULL;
    size_t length = strcspn(*pattern, ",");
    char usual[256] = "", *piece = length < sizeof usual ? usual : arena_alloc(&g->scratch, length + 1);
    if (piece) memcpy(piece, *pattern, length);
    const char *glob = ir_string(g, piece);
    if (!glob) ir_fail_memory(g);
    *pattern = (*pattern)[length] ? *pattern + length + 1 : NULL;
    return glob;
}

bool fits_pattern(ir_graph *g, named x, const char *pattern) {
    bool matches = *pattern == '!';
    for (const char *glob; (glob = next_glob(g, &pattern));)
        if (fits(x, glob + (*glob == '!'))) matches = *glob != '!';
    return matches;
}

const char *idle_glob(ir_graph *g, named_list candidates, const char *pattern) {
    for (const char *glob; (glob = next_glob(g, &pattern));) {
        bool is_used = *glob == '!';
        EACH (x, candidates) is_used = is_used || fits(x, glob);
        if (!is_used) return glob;
    }
    return NULL;
}

bool kn_matches(kn_value x, const char *pattern) {
    if (x) x = declared_form(x);
    return x && pattern && ir_op_is_declared(x->op) && fits_pattern(x->graph, named_source(x), pattern);
}

static named_list trained_parameters(ir_graph *g) {
    named_list trained = {0};
    EACH (v, g->variables)
        if (kn_is_trained(v->node) && !LIST_PUSH(&g->arena, trained, named_source(v->node))) ir_fail_memory(g);
    return trained;
}

const kn_value *kn_select_parameters(kn_graph *g, const char *pattern, int *count) {
    if (count) *count = 0;
    if (!begin_in(g, "select_parameters")) return NULL;
    kn_value *found = new_values(g, g->variables.count);
    int selected = 0;
    if (!count) ir_fail(g, "the count is NULL");
    named_list trained = trained_parameters(g);
    const char *idle = idle_glob(g, trained, pattern);
    if (idle) ir_fail(g, "the pattern \"%s\" matches no parameter that is trained", idle);
    EACH (x, trained)
        if (found && (!pattern || fits_pattern(g, x, pattern))) found[selected++] = x.value;
    if (pattern && !selected) ir_fail(g, "the pattern \"%s\" matches no parameter that is trained", pattern);
    end_op(&g->poison);
    if (ir_failed(g)) return NULL;
    *count = selected;
    return found;
}

/* Tied weights. Where a model uses one matrix twice, as a table of embeddings and as its output layer, exporters store
 * it twice, often transposed. Learnt or random values are never equal by chance, so such a pair is either tied or a
 * pair of clones that training is meant to part. */
#include "frontend/onnx/parameters/evidence.h"
#include <stdio.h>
#include <string.h>

enum { MOST_COMPARED = 8 }; /* earlier matrices of the same size and with the same corners */

typedef LIST(onnx_tensor *) lookalikes;
typedef enum relation { APART, IN_DOUBT, TIED } relation;

static void tie(onnx_tensor *copy, onnx_tensor *original, bool transposed, bool in_doubt) {
    copy->copy_of = original;
    copy->transposed = transposed;
    copy->listed.copy_of = original->tensor.name;
    copy->listed.in_doubt = in_doubt;
    original->has_copies = true;
}

/* Each line is the name of a copy, a tab, and the name of its original. */
static void tie_as_stated(kn_onnx *model, const char *list) {
    const name_table *named = &model->tensors_by_name;
    for (char *line; (line = onnx_next_line(&model->arena, &list));) {
        char *tab = strchr(line, '\t');
        if (tab) *tab = 0;
        onnx_tensor *copy = names_get(named, line), *original = tab ? names_get(named, tab + 1) : NULL;
        bool fits = copy && original && copy != original && !copy->copy_of && !copy->has_copies && !original->copy_of &&
                    copy->listed.name && original->listed.name && copy->tensor.dtype == original->tensor.dtype;
        bool equal = fits && onnx_holds_copy(&copy->tensor, &original->tensor, false);
        if (!equal && !(fits && onnx_holds_copy(&copy->tensor, &original->tensor, true)))
            trap_raise(model->arena.trap, KN_ERROR_FORMAT,
                       "the metadata \"kiln.tied\" lists \"%s\", which is no copy of an original \"%s\"", line,
                       tab ? tab + 1 : "");
        tie(copy, original, !equal, false);
    }
}

static relation relation_of(const onnx_tensor *a, const onnx_tensor *b, bool transposed) {
    if (a->member && b->member) return strcmp(a->member, b->member) == 0 ? TIED : APART;
    if (transposed || (a->uses & USED_AS_TABLE) != (b->uses & USED_AS_TABLE)) return TIED; /* no clone is used so */
    return !a->member != !b->member ? TIED : IN_DOUBT;
}

static bool tie_if_copy(onnx_tensor *t, onnx_tensor *earlier) {
    bool equal = onnx_holds_copy(&t->tensor, &earlier->tensor, false);
    if (!equal && !onnx_holds_copy(&t->tensor, &earlier->tensor, true)) return false;
    relation r = relation_of(t, earlier, !equal);
    if (r != APART) tie(t, earlier, !equal, r == IN_DOUBT);
    return r != APART;
}

/* Transposing keeps the first element and the last. */
static lookalikes *lookalikes_of(arena *a, name_table *groups, const kn_tensor *t) {
    char key[80];
    int64_t size = kn_shape_size(t->shape);
    snprintf(key, sizeof key, "%d %llx %llx %llx", (int)t->dtype, (unsigned long long)size,
             (unsigned long long)scalar_load(t->dtype, t->data, 0).u,
             (unsigned long long)scalar_load(t->dtype, t->data, size - 1).u);
    if (!names_get(groups, key)) names_put(a, groups, arena_string(a, key), ARENA_NEW(a, lookalikes, 1));
    return names_get(groups, key);
}

static void look_for_original(arena *a, name_table *groups, onnx_tensor *t) {
    if (!t->is_weight || t->tensor.shape.rank < 2 || !onnx_is_varied(&t->tensor)) return;
    lookalikes *group = lookalikes_of(a, groups, &t->tensor);
    EACH (earlier, *group)
        if (tie_if_copy(t, earlier)) return;
    if (group->count < MOST_COMPARED) LIST_PUSH(a, *group, t);
}

void onnx_find_copies(kn_onnx *model, const statements *said) {
    const char *stated = names_get(&model->metadata, "kiln.tied");
    if (stated || said->lists_trained) {
        tie_as_stated(model, stated);
        return;
    }

    /* An original keeps its name, so those that the author has named come first. */
    name_table groups = {0};
    for (int generated = 0; generated < 2; generated++)
        EACH (t, model->named)
            if (onnx_is_generated_name(t->tensor.name) == generated) look_for_original(&model->arena, &groups, t);
}

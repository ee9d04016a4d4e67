/* `kiln grad`: from a model to a .kiln model that also has gradients, or an optimizer's updates. */
#include "frontend/cli/objective.h"

/* Each glob has to match something, since a typing mistake would otherwise leave gradients out unnoticed. */
static void require_matches(kn_graph *g, const char *pattern, int count, const kn_value *candidates) {
    char *rest = format("%s", pattern);
    for (const char *glob; (glob = strsep(&rest, ","));) {
        glob += strspn(glob, " ");
        bool found = !*glob;
        for (int i = 0; i < count; i++) found |= kn_matches(candidates[i], glob + (*glob == '!'));
        if (!found)
            fail("\"%s\" matches no floating input or parameter; the inputs are %s, and the parameters %s", glob,
                 list_text(graph_names(g, KN_INPUTS)), list_text(graph_names(g, KN_PARAMETERS)));
    }
}

static void add_gradients(kn_value loss, const char *pattern) {
    kn_graph *g = kn_graph_of(loss);
    int most = kn_graph_count(g, KN_INPUTS) + kn_graph_count(g, KN_PARAMETERS), count = 0;
    kn_value *candidates = NEW(kn_value, most), *chosen = NEW(kn_value, most), *gradients = NEW(kn_value, most);
    strings names = {0};
    const kn_role roles[] = {KN_INPUTS, KN_PARAMETERS};
    for (int r = pattern ? 0 : 1; r < COUNT(roles); r++) { /* an input only by a pattern */
        strings all = graph_names(g, roles[r]);
        for (int i = 0; i < all.count; i++) {
            kn_value x = kn_graph_find(g, roles[r], all.at[i]);
            if (!is_float(kn_dtype_of(x)) && !is_complex(kn_dtype_of(x))) continue;
            if (!pattern && !kn_is_trained(x)) continue;
            candidates[count++] = x;
            if (pattern && !kn_matches(x, pattern)) continue;
            chosen[names.count] = x;
            add_string(&names, all.at[i]);
        }
    }
    if (pattern) require_matches(g, pattern, count, candidates);
    if (!names.count && pattern) fail("--wrt leaves nothing to differentiate");
    if (!names.count) fail("the model has no floating parameter; name an input with --wrt");
    kn_grads(loss, names.count, chosen, gradients);
    for (int i = 0; i < names.count; i++) {
        const char *name = format("grad.%s", names.at[i]);
        while (kn_graph_find(g, KN_OUTPUTS, name)) name = format("grad.%s", name); /* as for a second derivative */
        kn_output(name, gradients[i]);
    }
}

int command_grad(const arguments *a) {
    guard_output(a, SAVES_GRAPH);
    model m = open_model(a->operands.at[0]);
    tensors examples;
    kn_graph *g = graph_from_arguments(a, &m, &examples);
    if (m.onnx && (a->optimizer || !a->wrt.count)) review_tensors(a, &m, g);
    if (a->weights.count) store_weights(g, load_weights(a, 1, &g, SOME_WEIGHTS));
    kn_value loss = find_output(g, a->of);
    if (a->loss) {
        const kn_tensor *example = find_tensor(examples, a->label);
        objective o = make_objective(a, loss, example ? &(labels){.all = *example} : NULL, kn_dim(loss, 0));
        loss = kn_output("loss", add_loss(&o));
    } else if (kn_shape_size(kn_shape_of(loss)) != 1) {
        note("\"%s\" is %s, so it is its sum that is differentiated", a->of,
             type_text(kn_dtype_of(loss), kn_shape_of(loss)));
    }
    loss = kn_sum(loss);
    if (a->optimizer)
        add_optimizer(a, loss, 0);
    else
        add_gradients(loss, wrt_pattern(a));
    require(kn_graph_save(g, a->output, &last_error));
    return EXIT_SUCCESS;
}

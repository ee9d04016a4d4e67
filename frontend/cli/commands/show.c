/* `kiln show`: prints a model's tensors, or one stage of its compilation. */
#include "frontend/cli/cli.h"
#include <inttypes.h>

static void print_tensors(const kn_graph *g) {
    static const char *const roles[] = {"input", "output", "parameter", "state"};
    int64_t elements = 0, bytes = 0;
    int width = 0;
    for (kn_role role = KN_INPUTS; role <= KN_STATES; role++)
        for (int i = 0, count = kn_graph_count(g, role); i < count; i++) {
            int length = (int)strlen(printable(kn_graph_name(g, role, i)));
            if (length > width) width = length;
        }
    for (kn_role role = KN_INPUTS; role <= KN_STATES; role++) {
        strings names = graph_names(g, role);
        for (int i = 0; i < names.count; i++) {
            kn_tensor t = describe(g, role, names.at[i]);
            printf("%-10s %-*s  %s\n", roles[role], width, printable(t.name),
                   printable(value_type_text(kn_graph_find(g, role, t.name))));
            if (role != KN_PARAMETERS) continue;
            elements += kn_shape_size(t.shape);
            bytes += (int64_t)bytes_of(&t);
        }
    }
    printf("%" PRId64 " parameters in %d tensors, %" PRId64 " bytes\n", elements, kn_graph_count(g, KN_PARAMETERS),
           bytes);
}

/* Looking at a model is how one learns what its dimensions are called. */
static kn_graph *with_ones(model *m) {
    tensors examples = {0};
    for (int i = 0; i < m->inputs.count; i++) {
        kn_tensor example = m->inputs.at[i];
        for (int d = 0; d < example.shape.rank; d++) {
            const char *name = kn_onnx_input_at(m->onnx, i)->dim_names[d];
            if (example.shape.dims[d] >= 0) continue;
            example.shape.dims[d] = 1;
            note("axis %d of \"%s\" is open, and taken as 1; set it with %s", d, example.name,
                 name ? format("--dim %s=N", name) : "-i FILE");
        }
        if (example.shape.rank >= 0) add_tensor(&examples, example);
    }
    return make_graph(m, (strings){0}, examples);
}

int command_show(const arguments *a) {
    kn_stage stage = a->stage ? (kn_stage)(a->stage - 1) : KN_STAGE_GRAPH;
    if (a->dot && (a->parameters || stage > KN_STAGE_KERNELS))
        fail_usage(a, "--dot draws the graph and its kernels, and goes with neither --parameters nor a later stage");
    model m = open_model(a->operands.at[0]);
    bool unsettled = !a->dims.count && !a->inputs.count && has_open_shapes(m.inputs, (tensors){0});
    kn_graph *g = unsettled ? with_ones(&m) : graph_from_arguments(a, &m, NULL);
    if (a->weights.count) load_weights(a, 1, &g, SOME_WEIGHTS); /* which checks them */
    if (a->parameters) print_tensors(g);
    if (a->parameters && !a->stage) return EXIT_SUCCESS;
    kn_compile_options options = compile_options(a);
    const char *shown = keep_text(kn_show(g, a->dot ? KN_STAGE_DOT : stage, &options, &last_error));
    fputs(printable_lines(shown), stdout);
    return EXIT_SUCCESS;
}

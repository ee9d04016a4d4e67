/* `kiln export`: from one model or several to an object file, its header and perhaps a weights file. */
#include "frontend/cli/cli.h"

/* The metadata key of the weights that an export wrote, and that can therefore be written again. */
#define EXPORTED_WEIGHTS_MARK "\"kiln.export\":"

typedef struct entry_request {
    const char *name, *path;
    strings dims;
} entry_request;

static bool has_string(strings list, const char *string) {
    for (int i = 0; i < list.count; i++)
        if (strcmp(list.at[i], string) == 0) return true;
    return false;
}

/* NAME=MODEL[,DIM=N]... The dimensions are taken off the end, so a path may hold commas. */
static entry_request parse_entry(const arguments *a, const char *text) {
    char *name = format("%s", text), *path = strchr(name, '=');
    if (!path || path == name || !path[1]) fail_usage(a, "--entry takes NAME=MODEL[,DIM=N]..., not \"%s\"", text);
    *path++ = 0;
    entry_request request = {name, path, {0}};
    for (char *comma; (comma = strrchr(path, ',')) && parse_dimension(comma + 1, &(dimension){0}); *comma = 0)
        add_string(&request.dims, comma + 1);
    if (strchr(path, ',') && strchr(strrchr(path, ','), '=') && !strchr(strrchr(path, ','), '.'))
        fail_usage(a, "in --entry %s, a dimension is not DIM=N", text);
    return request;
}

/* An entry takes those of the --dim and -i options that are about its model, and its own sizes come last. */
static kn_graph *entry_graph(const arguments *a, model *m, const entry_request *request, tensors examples) {
    strings dims = {0};
    tensors own = {0};
    dimension dim;
    for (int i = 0; i < a->dims.count && parse_dimension(a->dims.at[i], &dim); i++)
        if (takes_dimension(m, dim.name)) add_string(&dims, a->dims.at[i]);
    for (int i = 0; i < request->dims.count; i++) add_string(&dims, request->dims.at[i]);
    for (int i = 0; i < examples.count; i++)
        if (find_tensor(m->inputs, examples.at[i].name)) add_tensor(&own, examples.at[i]);
    return make_graph(m, dims, own);
}

static kn_graph **entry_graphs(const arguments *a, int count, const entry_request *requests) {
    model *models = NEW(model, count);
    strings names = {0};
    for (int i = 0; i < count; i++) {
        int same = 0;
        while (strcmp(requests[same].path, requests[i].path) != 0) same++;
        models[i] = same < i ? models[same] : open_model(requests[i].path);
        if (same < i) models[i].graph = NULL;
        for (int input = 0; input < models[i].inputs.count; input++) {
            const char *name = models[i].inputs.at[input].name;
            if (!has_string(names, name)) add_string(&names, name);
        }
    }
    tensors examples = load_tensors(a->inputs, names);
    kn_graph **graphs = NEW(kn_graph *, count);
    for (int i = 0; i < examples.count; i++)
        if (!has_string(names, examples.at[i].name))
            fail("no model has an input \"%s\"; they have %s", examples.at[i].name, list_text(names));
    for (int i = 0; i < a->dims.count; i++) {
        dimension dim;
        bool used = false;
        for (int m = 0; m < count && parse_dimension(a->dims.at[i], &dim); m++)
            used |= takes_dimension(&models[m], dim.name);
        if (!used) fail("--dim %s: no model has that dimension", a->dims.at[i]);
    }
    for (int i = 0; i < count; i++) graphs[i] = entry_graph(a, &models[i], &requests[i], examples);
    return graphs;
}

static bool has_values(const arguments *a, int count, kn_graph *const *graphs) {
    bool any = a->weights.count > 0;
    for (int i = 0; i < count; i++) {
        strings names = graph_names(graphs[i], KN_PARAMETERS);
        for (int p = 0; p < names.count; p++) any |= kn_weights_find(kn_graph_weights(graphs[i]), names.at[p]) != NULL;
    }
    return any;
}

/* MODEL is the entry "run", unless that name is taken, or only its other entries say what shapes it has. */
static int gather_requests(const arguments *a, entry_request *requests) {
    int count = 0;
    bool own_entry = a->operands.count > 0;
    for (int i = 0; i < a->entries.count; i++) {
        entry_request request = parse_entry(a, a->entries.at[i]);
        if (strcmp(request.name, "run") == 0) own_entry = false;
        if (own_entry && strcmp(request.path, a->operands.at[0]) == 0 && !a->dims.count && !a->inputs.count)
            own_entry = !has_open_shapes(open_model(request.path).inputs, (tensors){0});
    }
    if (own_entry || a->data_parallel) requests[count++] = (entry_request){"run", a->operands.at[0], {0}};
    for (int i = 0; i < a->entries.count; i++) requests[count++] = parse_entry(a, a->entries.at[i]);
    return count;
}

static void print_report(const kn_export_report *report, kn_device device) {
    printf("%s: %lld bytes", device == KN_DEVICE_CUDA ? "object" : "flash", (long long)report->flash_bytes);
    if (report->embedded_bytes) printf(", of which %lld are parameters", (long long)report->embedded_bytes);
    printf("\nRAM: %lld bytes", (long long)report->ram_bytes);
    if (report->embeddable_bytes)
        printf(", of which %lld are weights that --embed-weights would keep in flash",
               (long long)report->embeddable_bytes);
    if (device == KN_DEVICE_CUDA)
        printf("\nGPU memory: %lld bytes", (long long)report->device_bytes);
    else
        printf("\nstack: %lld bytes", (long long)report->stack_bytes);
    printf("\nlink with: %s\n", report->link_line);
}

int command_export(const arguments *a) {
    if (!ends_with(a->output, ".o") && !ends_with(a->output, ".obj"))
        fail_usage(a, "-o takes NAME.o or NAME.obj, not \"%s\"", a->output);
    const char *stem = format("%.*s", (int)(strrchr(a->output, '.') - a->output), a->output);
    guard_output(a, SAVES_OBJECT);
    entry_request *requests = NEW(entry_request, a->entries.count + 1);
    int count = gather_requests(a, requests);
    for (int i = 0; i < count; i++) require(kn_protect_file(requests[i].path, &last_error));

    kn_graph **graphs = entry_graphs(a, count, requests);
    kn_entry *entries = NEW(kn_entry, count + 1);
    for (int i = 0; i < count; i++) entries[i] = (kn_entry){requests[i].name, graphs[i], NULL, 0};
    kn_compile_options compile = compile_options(a);
    kn_export_options options = KN_EXPORT_DEFAULTS;
    kn_export_report report = KN_EXPORT_REPORT_DEFAULTS;
    options.report = &report;
    options.ram_budget = a->ram;
    options.compile = &compile;
    options.name = a->name;
    options.target = a->target;
    options.embed_weights = a->embed_weights;
    options.partial_weights = true; /* load_weights checks the names */
    if (!a->embed_weights && has_values(a, count, graphs))
        options.weights_path = format("%s.weights.safetensors", stem);
    /* Without either, the model initialises itself where it runs. */
    options.weights =
        load_weights(a, count, graphs, a->embed_weights || options.weights_path ? TRAINED_WEIGHTS : ALL_OR_NONE);
    if (options.weights_path) require(kn_check_save(options.weights_path, EXPORTED_WEIGHTS_MARK, &last_error));

    if (a->data_parallel) { /* only now, so that the halves have the states that --weights gave the step */
        kn_split_options split = KN_SPLIT_DEFAULTS;
        split.loss = a->of;
        split.combine = (kn_rank_rule)a->ranks;
        entries[0] = (kn_entry){"gradients", keep_graph(kn_step_gradients(graphs[0], &split, &last_error)), NULL, 0};
        entries[count++] = (kn_entry){"update", keep_graph(kn_step_update(graphs[0], &last_error)), NULL, 0};
    }
    require(kn_export_entries(count, entries, a->output, &options, &last_error));
    printf("wrote %s and %s.h\n", a->output, stem);
    if (options.weights_path) printf("wrote the weights to %s\n", options.weights_path);
    print_report(&report, compile.device);
    return EXIT_SUCCESS;
}

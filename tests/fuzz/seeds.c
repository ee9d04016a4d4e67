/* Writes the fuzzers' first inputs into the folders kiln, onnx, safetensors, npy, npz and index, which have to be in
 * the current one:  fuzz_seeds MODEL.onnx...  Each model is cut into small ones, an op each. */
#include "frontend/onnx/parameters/evidence.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/mutators/protobuf.h"
#include "tests/fuzz/training.h"
#include "tests/random/trial.h"
#include <stdio.h>
#include <unistd.h>

enum { RANDOM_GRAPHS = 400, LONGEST_SEED = 3000 };

static kn_error error;

static void require(bool ok) {
    if (!ok) finding("a seed cannot be made", &error);
}

static const char *next_path(const char *target) {
    static char path[64];
    static int count;
    snprintf(path, sizeof path, "%s/%d.%s", target, count++, target);
    return path;
}

/* Empties `seed`. */
static void write_seed(const char *target, text *seed) {
    if (seed->length <= LONGEST_SEED) {
        FILE *file = fopen(next_path(target), "wb");
        require(file && fwrite(seed->data, 1, seed->length, file) == seed->length && fclose(file) == 0);
    }
    kn_free(text_finish(seed));
}

/* ---- Graphs. Origins are left out of most, and the types that the parser can infer, which would only resist change.
 */

static void put_without_origins(text *out, char *saved) {
    static const char *const typed[] = {"input", "parameter", "state",   "argument",  "constant", "iota", "key",
                                        "cast",  "bitcast",   "reshape", "broadcast", "slice",    "skew", "repack"};
    for (char *line; (line = strsep(&saved, "\n"));) {
        line += strspn(line, " ");
        if (*line == '@') continue;
        char op[16] = "", *origin = strstr(line, " @"), *type = strstr(line, " : ");
        sscanf(line, "%*s = %15s", op);
        for (int i = 0; i < COUNT_OF(typed); i++)
            if (strcmp(op, typed[i]) == 0) type = NULL;
        if (type || origin) *(type ? type : origin) = '\0';
        text_printf(out, "%s\n", line);
    }
}

static void write_graph(const kn_graph *g, bool with_origins) {
    char *saved = kn_graph_text(g, &error);
    require(saved);
    text seed = {0};
    if (with_origins)
        text_printf(&seed, "%s", saved);
    else
        put_without_origins(&seed, saved);
    write_seed("kiln", &seed);
    kn_free(saved);
}

static void move_file_to(text *seed, const char *path) {
    file_contents file;
    require(file_read(path, &file, &error) && unlink(path) == 0);
    text_append(seed, file.data, file.size);
    file_release(&file);
}

static void write_graph_with_tensors(void) {
    static const float table[72] = {1, 2, 3};
    kn_graph *g = kn_graph_new();
    kn_weights *weights = kn_weights_new(0);
    kn_value w = kn_loaded_parameter(g, "w", KN_F32, KN_SHAPE(3));
    kn_output("y", kn_mul(w, kn_constant(g, KN_F32, KN_SHAPE(24, 3), table)));
    require(kn_weights_set(weights, &(kn_tensor){"w", KN_F32, KN_SHAPE(3), table}, &error) &&
            kn_graph_set_weights(g, weights, &error) && kn_graph_save(g, "pair.kiln", &error));
    text seed = {0};
    move_file_to(&seed, "pair.kiln");
    text_append(&seed, "", 1);
    move_file_to(&seed, "pair.kiln.safetensors");
    write_seed("kiln", &seed);
    kn_weights_free(weights);
    kn_graph_free(g);
}

static void write_graphs(void) {
    for (uint64_t seed = 0; seed < RANDOM_GRAPHS; seed++) {
        kn_graph *g = generate_graph(seed, seed % 4 ? 1 : 7, &(kn_dtype){0});
        write_graph(g, seed % 20 == 1);
        kn_graph_free(g);
    }
    for (uint64_t seed = 0; seed < RANDOM_GRAPHS / 4; seed++) {
        kn_graph *g = graphs_with_lengths.graph_of(seed, 1);
        if (kn_graph_ok(g, NULL)) write_graph(g, false);
        kn_graph_free(g);
    }
    write_graph_with_tensors();
}

/* ---- ONNX ---- */

static void note_needs(arena *a, name_table *needed, const onnx_node *n) {
    EACH (name, n->inputs) names_put(a, needed, name, a);
    EACH (attribute, n->attributes)
        for (int i = 0; attribute->graph && i < attribute->graph->nodes.count; i++)
            note_needs(a, needed, attribute->graph->nodes.items[i]);
}

static bool gives_any(const name_table *needed, const onnx_node *n) {
    EACH (name, n->outputs)
        if (*name && names_get(needed, name)) return true;
    return false;
}

static wire field_at(wire message, uint64_t number, int index) {
    wire_field f;
    while (wire_next(NULL, &message, &f))
        if (f.number == number && index-- == 0) break;
    return f.payload;
}

/* Data becomes an input, whose shape is then free to change; settings stay initialisers. */
static void put_source(text *graph, const onnx_tensor *t) {
    const char *lacking;
    int type = 1;
    while (onnx_dtype(type, &lacking) != t->tensor.dtype || lacking) type++;
    if (t->tensor.dtype == KN_I64 ||
        (t->uses & (USED_AS_SETTING | USED_AS_OPTION | USED_AS_STATISTIC) && t->tensor.shape.rank < 2) ||
        t->tensor.shape.rank == 0)
        put_bytes(graph, 5, t->source.at, wire_size(t->source));
    else
        put_value(graph, 11, t->tensor.name, type, t->tensor.shape);
}

static void write_node(const kn_onnx *model, int last) {
    const onnx_graph *g = model->graph;
    arena a = {0};
    name_table needed = {0};
    text graph = {0}, seed = {0}, opset = {0};
    EACH (name, g->nodes.items[last]->outputs) {
        names_put(&a, &needed, name, &a);
        put_value(&graph, 12, name, 0, KN_SCALAR);
    }
    for (int i = last; i >= 0; i--)
        if (gives_any(&needed, g->nodes.items[i])) note_needs(&a, &needed, g->nodes.items[i]);
    EACH (n, g->nodes) {
        wire node = gives_any(&needed, n) ? field_at(field_at(model->source, 7, 0), 1, n_at) : (wire){0};
        if (node.at) put_bytes(&graph, 1, node.at, wire_size(node));
    }
    EACH (t, g->initializers)
        if (names_get(&needed, t->tensor.name)) put_source(&graph, t);
    put_message(&seed, 7, &graph);
    put_integer(&opset, 2, model->opset);
    put_message(&seed, 8, &opset);
    write_seed("onnx", &seed);
    arena_free(&a);
}

static void write_models(const char *path) {
    kn_onnx *model = kn_onnx_open(path, &error);
    require(model);
    arena a = {0};
    name_table counts = {0}; /* the few ops that sum up the results would outnumber the others */
    EACH (n, model->graph->nodes) {
        if (!names_get(&counts, n->op)) names_put(&a, &counts, n->op, ARENA_NEW(&a, int, 1));
        if (++*(int *)names_get(&counts, n->op) <= 2) write_node(model, n_at);
    }
    arena_free(&a);
    kn_onnx_free(model);
}

/* ---- Tensor files ---- */

static void write_tensor_files(void) {
    static const uint64_t data[12] = {1, 0, UINT64_MAX};
    const kn_shape shapes[] = {KN_SHAPE(2, 3), KN_SCALAR, KN_SHAPE(1, 0, 4, 1, 1, 1, 1, 2)};
    for (kn_dtype type = KN_BOOL; type <= KN_C128; type++)
        for (int i = 0; i < COUNT_OF(shapes); i++) {
            const kn_tensor both[] = {{"w", type, shapes[i], data}, {"mask", KN_BOOL, KN_SHAPE(3), "\1\0\1"}};
            require(kn_tensors_save(1, both, next_path("npy"), &error) &&
                    kn_tensors_save(2, both, next_path("npz"), &error) &&
                    kn_tensors_save(2, both, next_path("safetensors"), &error));
        }
    kn_weights *blocks = kn_weights_new(0);
    require(kn_weights_set_blocks(blocks, &(kn_tensor){"w", KN_U8, KN_SHAPE(2, 18), data}, KN_Q4_0, &error) &&
            kn_weights_save(blocks, next_path("safetensors"), &error));
    kn_weights_free(blocks);

    kn_graph *g = training_graph();
    kn_program *program = kn_compile(g, NULL, &error);
    kn_runner *runner = kn_runner_new(program, NULL, &error);
    require(
        runner && kn_weights_set_metadata(kn_runner_weights(runner), "note", "\"caf\xc3\xa9\"\n", &error) &&
        kn_weights_save(kn_runner_weights(runner), next_path("safetensors"), &error) &&
        kn_checkpoint_save(kn_runner_weights(runner), kn_runner_state(runner), NULL, next_path("safetensors"), &error));
    kn_runner_free(runner);
    kn_program_free(program);
    kn_graph_free(g);
}

/* The shards are those that the target makes. */
static void write_index(void) {
    text seed = {0};
    text_printf(
        &seed,
        "{\"metadata\": {\"total_size\": 27},\n\"weight_map\": {\n\"w\": \"first\",\n\"mask\": \"second\"\n}}\n");
    write_seed("index", &seed);
}

int main(int argc, char **argv) {
    write_graphs();
    write_tensor_files();
    write_index();
    for (int i = 1; i < argc; i++) write_models(argv[i]);
    return 0;
}

/* What a file's metadata says about its tensors: Kiln's own keys, and those of PyTorch's newer exporter. */
#include "frontend/onnx/parameters/evidence.h"
#include <string.h>

static char *piece(arena *a, const char *start, size_t length) {
    return memcpy(arena_alloc(a, length + 1), start, length);
}

char *onnx_next_line(arena *a, const char **text) {
    if (!*text || !**text) return NULL;
    size_t length = strcspn(*text, "\n");
    char *line = piece(a, *text, length);
    *text += length + ((*text)[length] == '\n');
    return line;
}

/* A line is "p_fc_bias: PARAMETER target='fc.bias'", or the same with BUFFER or CONSTANT_TENSOR. */
static void read_signature(arena *a, statements *said, const char *text) {
    for (char *line; (line = onnx_next_line(a, &text));) {
        char *kind = strstr(line, ": "), *target = kind ? strstr(kind, " target='") : NULL;
        if (!target) continue;

        char *name = target + strlen(" target='");
        name[strcspn(name, "'")] = *kind = 0;
        member *m = ARENA_NEW(a, member, 1);
        *m = (member){name, strncmp(kind + 2, "PARAMETER ", strlen("PARAMETER ")) == 0};
        names_put(a, &said->placeholders, line, m);
        names_put(a, &said->members, name, m);
    }
}

statements onnx_read_statements(kn_onnx *model) {
    arena *a = &model->arena;
    const char *trained = names_get(&model->metadata, "kiln.trained");
    statements said = {.by_pytorch = strcmp(model->about.producer_name, "pytorch") == 0,
                       .lists_trained = trained != NULL};
    for (char *name; (name = onnx_next_line(a, &trained));) names_put(a, &said.trained, name, name);
    read_signature(a, &said, names_get(&model->metadata, "pkg.torch.export.ExportedProgram.graph_signature"));
    return said;
}

/* The sources are a list in Python's form: "['fc.weight', 'val_3']". */
static void follow_sources(arena *a, const statements *said, const char *list, onnx_tensor *t) {
    int sources = 0, parameters = 0;
    for (const char *start, *end; (start = strchr(list, '\'')) && (end = strchr(start + 1, '\'')); list = end + 1) {
        const member *m = names_get(&said->members, piece(a, start + 1, (size_t)(end - start - 1)));
        sources++;
        if (m && m->is_parameter) t->member = parameters++ ? NULL : m->name;
    }

    /* A single number may have taken no more than its type, or a size, from a parameter. */
    bool proves = sources == 1 || kn_shape_size(t->tensor.shape) > 1;
    t->statement = !parameters ? STATED_FIXED : proves ? STATED_FROM_WEIGHT : NOT_STATED;
}

void onnx_look_up_statement(kn_onnx *model, const statements *said, onnx_tensor *t) {
    const char *name = t->tensor.name, *sources = names_get(&model->folded_from, name);
    const member *m = names_get(&said->members, name);
    if (said->lists_trained) {
        t->statement = names_get(&said->trained, name) ? STATED_TRAINED : STATED_FIXED;
    } else if (m) {
        t->statement = m->is_parameter ? STATED_PARAMETER : STATED_FIXED;
        t->member = name;
    } else if (said->members.count) {
        if (sources) follow_sources(&model->arena, said, sources, t);
    } else if (said->by_pytorch && !t->in_node && !onnx_is_generated_name(name)) {
        t->member = name; /* the older exporter keeps all else in Constant nodes */
    }
}

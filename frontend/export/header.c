/* The C header of an export. Fixed passages are templates, in which @ stands for the name and $ for it in capitals. */
#include "frontend/export/exporter.h"
#include "runtime/file.h"
#include <string.h>

static const char *const c_types[DTYPE_COUNT] = {
    [KN_BOOL] = "bool",     [KN_I8] = "int8_t",    [KN_I16] = "int16_t",  [KN_I32] = "int32_t",  [KN_I64] = "int64_t",
    [KN_U8] = "uint8_t",    [KN_U16] = "uint16_t", [KN_U32] = "uint32_t", [KN_U64] = "uint64_t", [KN_F16] = "uint16_t",
    [KN_BF16] = "uint16_t", [KN_F32] = "float",    [KN_F64] = "double",   [KN_C64] = "float",    [KN_C128] = "double"};

static void put(exporter *e, const char *template) {
    while (*template) {
        size_t plain = strcspn(template, "@$");
        text_append(&e->header, template, plain);
        template += plain;
        if (*template) text_printf(&e->header, "%s", *template ++== '@' ? e->name : e->macro);
    }
}

/* A string literal that is harmless in a comment too: it has no star, no trigraph, and only printable ASCII. */
static void put_literal(exporter *e, const char *string) {
    put(e, "\"");
    for (const unsigned char *c = (const unsigned char *)string; *c; c++) {
        if (*c == '"' || *c == '\\')
            text_printf(&e->header, "\\%c", *c);
        else if (*c < ' ' || *c > '~' || *c == '*' || *c == '?')
            text_printf(&e->header, "\\%03o", *c);
        else
            text_printf(&e->header, "%c", *c);
    }
    put(e, "\"");
}

/* A file's name for a command or a comment: in quotes, unless it is plain. */
static void put_file_name(exporter *e, const char *name) {
    if (name[strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-.")])
        put_literal(e, name);
    else
        text_printf(&e->header, "%s", name);
}

static void put_size(exporter *e, const char *template, int64_t size) {
    put(e, template);
    text_printf(&e->header, "((size_t)%lld)\n", (long long)size);
}

static void write_linking(exporter *e) {
    bool blas = false;
    put(e, e->imports.count ? " * The object needs these symbols from outside:\n *    "
                            : " * The object needs no symbol from outside.");
    EACH (symbol, e->imports) {
        text_printf(&e->header, "%s %s", symbol_at && symbol_at % 6 == 0 ? "\n *    " : "", symbol);
        blas |= after_prefix(symbol, "cblas_") != NULL;
    }
    put(e, "\n * Link with: cc main.c ");
    put_file_name(e, e->file_name);
    put(e, blas ? " -lopenblas\n" : "\n");
    if (target_is_foreign(&e->driver.target)) put(e, " * Here cc is a C compiler for that target.\n");
    if (blas)
        put(e, " * With a parallel-for, call openblas_set_num_threads(1) first, so that two pools do not compete.\n");
}

static void write_loading(exporter *e) {
    put(e, e->needs_loading ? " * Then load the weights, which a seed cannot give. "
                            : " * Or, in place of that call, load the weights. ");
    put(e, "With Kiln's runtime library (<kiln/runtime_blocks.h>):\n"
           " *     kn_block_load(model.weights, @_weight_table, ");
    put_literal(e, e->options.weights_path ? path_base(e->options.weights_path) : prefixed(e, "weights.safetensors"));
    put(e, ", &error);\n"
           " *     @_init_state(&model, seed);\n"
           " *     @_prepare(&model);\n"
           " * Without the library, copy each tensor to its offset in @_weight_table.\n");
}

static void write_introduction(exporter *e) {
    const target *t = &e->driver.target;
    put(e, "/* The model \"@" HEADER_MARK);
    text_printf(&e->header, "%s (%s). Do not edit: it matches one object file.\n *\n", t->triple, t->cpu);
    write_linking(e);
    put(e, " *\n"
           " * To set up an instance that runs on the calling thread:\n"
           " *     @_instance model = @_instance_in(aligned_alloc($_ALIGNMENT, $_TOTAL_BYTES(1)), NULL);\n");
    if (!e->needs_loading) put(e, " *     int status = @_init(&model, seed);\n");
    if (!e->options.embed_weights) write_loading(e);
    put(e, " */\n#ifndef KILN_EXPORTED_@_H\n#define KILN_EXPORTED_@_H\n\n"
           "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n\n"
           "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n");
}

/* As in kiln/runtime.h and kiln/runtime_blocks.h. */
static void write_shared_types(exporter *e) {
    put(e, "#ifndef KN_PARALLEL_DEFINED\n#define KN_PARALLEL_DEFINED\n"
           "typedef void (*kn_task)(void *data, size_t task, size_t worker);\n\n"
           "/* A parallel-for. `run` calls `task` once for each number below `count`, in any order, and returns when "
           "all have\n"
           " * ended. Calls that overlap in time get different `worker` numbers, all below `workers`. */\n"
           "typedef struct kn_parallel {\n"
           "    void (*run)(const struct kn_parallel *self, kn_task task, void *data, size_t count);\n"
           "    void *context;\n    size_t workers;\n} kn_parallel;\n#endif\n\n"
           "#ifndef KN_SLOT_DEFINED\n#define KN_SLOT_DEFINED\n"
           "/* A row-major tensor inside a block. A table of them ends with a NULL name. */\n"
           "typedef struct kn_slot {\n    const char *name, *dtype;\n    int rank;\n    int64_t dims[8];\n"
           "    size_t offset, bytes;\n} kn_slot;\n#endif\n\n");
}

static void write_memory(exporter *e) {
    put(e, "/* ---- Memory. All of it is the caller's. Each block must be aligned; one of 0 bytes may be NULL. ---- "
           "*/\n\n");
    put_size(e, "#define $_ALIGNMENT ", BUFFER_ALIGNMENT);
    put_size(e,
             e->options.embed_weights ? "#define $_WEIGHTS_BYTES /* they are in the object */ "
                                      : "#define $_WEIGHTS_BYTES ",
             e->block_bytes[INSTANCE_WEIGHTS]);
    put_size(e, "#define $_STATE_BYTES ", e->block_bytes[INSTANCE_STATE]);
    put_size(e, "#define $_PREPARED_BYTES ", e->block_bytes[INSTANCE_PREPARED]);
    put(e, "/* For a parallel-for with so many workers; 1 for none. */\n#define $_WORKSPACE_BYTES(workers) ");
    text_printf(&e->header, "((size_t)%lld + (size_t)%lld * (size_t)(workers))\n", (long long)e->workspace.fixed,
                (long long)e->workspace.per_worker);
    put(e, "#define $_TOTAL_BYTES(workers) \\\n"
           "    ($_WEIGHTS_BYTES + $_STATE_BYTES + $_PREPARED_BYTES + $_WORKSPACE_BYTES(workers))\n\n"
           "typedef struct @_instance {\n"
           "    void *weights;               /* any number of instances may share them, while none updates them */\n"
           "    void *state;                 /* this instance's own: hidden state, optimizer moments, the random "
           "counter */\n"
           "    void *prepared;              /* made from the weights, and shared with them */\n"
           "    void *workspace;             /* for one call at a time; it keeps nothing between calls */\n"
           "    const kn_parallel *parallel; /* NULL to run on the calling thread; the results are the same bits */\n"
           "} @_instance;\n\n"
           "/* An instance with all four blocks in one piece of memory, of $_TOTAL_BYTES(workers). */\n"
           "static inline @_instance @_instance_in(void *memory, const kn_parallel *parallel) {\n"
           "    @_instance instance = {memory, NULL, NULL, NULL, parallel};\n"
           "    if (!memory) return instance;\n"
           "    instance.state = (char *)instance.weights + $_WEIGHTS_BYTES;\n"
           "    instance.prepared = (char *)instance.state + $_STATE_BYTES;\n"
           "    instance.workspace = (char *)instance.prepared + $_PREPARED_BYTES;\n"
           "    return instance;\n}\n\n");
}

static void write_statuses(exporter *e) {
    put(e, "/* ---- Each function returns 0, one of these, or the positive number of a check in the model that failed. "
           "---- */\n\n");
    const char *const names[] = {"#define $_WRONG_CPU ", "#define $_BAD_BLOCK ", "#define $_NULL_BUFFER ",
                                 "#define $_NOT_PREPARED ", "#define $_NO_STATE "};
    const int values[] = {STATUS_WRONG_CPU, STATUS_BAD_BLOCK, STATUS_NULL_BUFFER, STATUS_NOT_PREPARED, STATUS_NO_STATE};
    for (int i = 0; i < COUNT_OF(names); i++) {
        put(e, names[i]);
        text_printf(&e->header, "(%d)\n", values[i]);
    }
    put(e, "\nstatic inline const char *@_status_text(int status) {\n    switch (status) {\n"
           "    case 0: return \"no error\";\n"
           "    case $_WRONG_CPU: return \"this CPU lacks instructions that the model was compiled for (");
    text_printf(&e->header, "%s)\";\n", e->driver.target.cpu);
    put(e, "    case $_BAD_BLOCK: return \"the instance or one of its blocks is NULL or not aligned\";\n"
           "    case $_NULL_BUFFER: return \"an input or an output is NULL\";\n"
           "    case $_NOT_PREPARED: return \"@_prepare has not been called since the weights were filled\";\n"
           "    case $_NO_STATE: return \"the state is not set up: call @_init_state\";\n");
    EACH (message, e->signature.failures) {
        text_printf(&e->header, "    case %d: return ", message_at + 1);
        put_literal(e, message);
        put(e, ";\n");
    }
    put(e, "    default: return \"unknown status\";\n    }\n}\n\n");
}

static void write_set_up(exporter *e) {
    put(e, "/* ---- Setting up ---- */\n\n");
    if (!e->options.embed_weights)
        put(e, "/* Gives each weight its initial value for the seed, but for those that the table marks as loaded "
               "only. */\n"
               "int @_init_weights(const @_instance *instance, uint64_t seed);\n");
    put(e, "/* Starts or resets this instance's state. The seed is that of its random numbers. */\n"
           "int @_init_state(const @_instance *instance, uint64_t seed);\n"
           "/* Fills the prepared block. Call it before the first run, and whenever you have changed the weights "
           "yourself. */\n"
           "int @_prepare(const @_instance *instance);\n");
    if (!e->needs_loading)
        put(e, "/* All of the above, in order. */\nint @_init(const @_instance *instance, uint64_t seed);\n");
    put(e, "\n");
}

static void write_argument(exporter *e, const exported_argument *a, const char *before, const char *after) {
    const kn_tensor *t = a->tensor;
    text_printf(&e->header, "%s%s%s *%s%s %s", before, a->is_output ? "" : "const ", c_types[t->dtype], a->name, after,
                TENSOR_TYPE(t));
    if (strcmp(a->name, t->name) == 0) return;
    put(e, " ");
    put_literal(e, t->name);
}

static void write_entry(exporter *e, const exported_entry *entry) {
    text *out = &e->header;
    put(e, "/* ---- Entry ");
    put_literal(e, entry->source->name);
    put(e, entry->source->writes_weights ? ", which updates the weights ---- */\n\n" : " ---- */\n\n");
    EACH (a, entry->arguments)
        text_printf(out, "#define %s ((size_t)%lld)\n", a.count_macro,
                    (long long)kn_shape_size(a.tensor->shape) * (dtype_is_complex(a.tensor->dtype) ? 2 : 1));
    put(e,
        "\n/* Buffers are row-major and need only an element's alignment. No output may overlap another buffer. */\n");
    if (entry->typed) {
        text_printf(out, "int %s(\n    const %s_instance *instance%s\n", entry->typed, e->name,
                    entry->arguments.count ? "," : "");
        EACH (a, entry->arguments) {
            write_argument(e, &a, "    ", a_at + 1 < entry->arguments.count ? ", /*" : " /*");
            put(e, " */\n");
        }
        put(e, ");\n/* The same, with the buffers in that order in two arrays. */\n");
    } else {
        put(e, "/* The two arrays hold, in this order:");
        EACH (a, entry->arguments) write_argument(e, &a, "\n *     ", ":");
        put(e, "\n */\n");
    }
    text_printf(out, "int %s(const %s_instance *instance, const void *const *inputs, void *const *outputs);\n\n",
                entry->indexed, e->name);
}

static void write_externs(exporter *e) {
    if (!e->externs.count) return;
    put(e,
        "/* ---- For you to define. The context is NULL. Each returns 0, or anything else to end the run. ---- */\n\n");
    EACH (name, e->externs)
        text_printf(&e->header, "int %s(const void *const *inputs, void *const *outputs, void *context);\n", name);
    put(e, "\n");
}

static void write_table(exporter *e, instance_field kind) {
    put(e, kind == INSTANCE_STATE ? "static const kn_slot @_state_table[] = {\n"
                                  : "static const kn_slot @_weight_table[] = {\n");
    EACH (v, e->signature.variables[kind]) {
        const kn_tensor *t = &v->tensor;
        put(e, "    {");
        put_literal(e, t->name);
        text_printf(&e->header, ", \"%s\", %d, {%s", kn_dtype_name(t->dtype), t->shape.rank, t->shape.rank ? "" : "0");
        for (int d = 0; d < t->shape.rank; d++)
            text_printf(&e->header, "%s%lld", d ? ", " : "", (long long)t->shape.dims[d]);
        bool loaded = !v->initializer && !(v->is_state && v->stored);
        text_printf(&e->header, "}, %lld, %zu},%s\n", (long long)v->placed.at.offset, tensor_bytes(t),
                    loaded ? " /* loaded only */" : "");
    }
    text_printf(&e->header, "    {NULL, NULL, 0, {%lld}, %lld, %d}}; /* the stamp that kn_block_load leaves */\n\n",
                (long long)e->mark, (long long)e->stamp_at[kind], e->block_bytes[kind] ? STAMP_BYTES : 0);
}

void write_header(exporter *e) {
    write_introduction(e);
    write_shared_types(e);
    write_memory(e);
    write_statuses(e);
    write_set_up(e);
    EACH (entry, e->entries) write_entry(e, &entry);
    write_externs(e);
    put(e, "/* ---- What the blocks hold: name, type, rank, shape, offset and bytes ---- */\n\n");
    if (!e->options.embed_weights) write_table(e, INSTANCE_WEIGHTS);
    write_table(e, INSTANCE_STATE);
    put(e, "#ifdef __cplusplus\n}\n#endif\n#endif\n");
    if (e->header.failed) trap_no_memory(&e->driver.trap);
}

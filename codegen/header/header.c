/* The C header of an export. */
#include "codegen/codegen.h"
#include "codegen/header/writer.h"
#include "runtime/weights.h"
#include <string.h>

static const char *const c_types[DTYPE_COUNT] = {
    [KN_BOOL] = "bool",     [KN_I8] = "int8_t",    [KN_I16] = "int16_t",  [KN_I32] = "int32_t",  [KN_I64] = "int64_t",
    [KN_U8] = "uint8_t",    [KN_U16] = "uint16_t", [KN_U32] = "uint32_t", [KN_U64] = "uint64_t", [KN_F16] = "uint16_t",
    [KN_BF16] = "uint16_t", [KN_F32] = "float",    [KN_F64] = "double",   [KN_C64] = "float",    [KN_C128] = "double"};

const char *c_type_of(const exported_argument *a) { return c_types[a->tensor->dtype]; }

void put(const writer *w, const char *template) {
    while (*template) {
        size_t plain = strcspn(template, "@$");
        text_append(w->out, template, plain);
        template += plain;
        if (*template) text_printf(w->out, "%s", *template ++== '@' ? w->model->name : w->model->macro);
    }
}

void put_literal(const writer *w, const char *string) {
    put(w, "\"");
    for (const unsigned char *c = (const unsigned char *)string; *c; c++) {
        if (*c == '"' || *c == '\\')
            text_printf(w->out, "\\%c", *c);
        else if (*c < ' ' || *c > '~' || *c == '*' || *c == '?')
            text_printf(w->out, "\\%03o", *c);
        else
            text_printf(w->out, "%c", *c);
    }
    put(w, "\"");
}

/* A file's name for a command or a comment: in quotes, unless it is plain. */
static void put_file_name(const writer *w, const char *name) {
    if (name[strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-.")])
        put_literal(w, name);
    else
        text_printf(w->out, "%s", name);
}

void put_size(const writer *w, const char *template, int64_t size) {
    put(w, template);
    text_printf(w->out, "((size_t)%lld)\n", (long long)size);
}

/* Up to the end of the first parameter. For CUDA the header defines its functions, and they change the instance. */
static void put_function(const writer *w, const char *name, const char *gap) {
    bool is_inline = w->model->cuda.is_used;
    put(w, is_inline ? "static inline int " : "int ");
    put(w, name);
    text_printf(w->out, "(%s%s%s_instance *instance", gap, is_inline ? "" : "const ", w->model->name);
}

static bool calls_blas(const interface *model) {
    EACH (symbol, model->imports)
        if (after_prefix(symbol, "cblas_")) return true;
    return false;
}

void write_link_line(const interface *model, text *out) {
    put_compiler_command(out, model->target);
    text_printf(out, " main.c ");
    put_file_name(&(writer){model, out}, model->file_name);
    if (calls_blas(model)) text_printf(out, " %s", openblas_argument(model->target));
    if (model->cuda.is_used) text_printf(out, " -ldl");
}

static void write_imports(const writer *w) {
    if (w->model->cuda.is_used) {
        put(w, " * When it runs, the program opens NVIDIA's driver");
        put(w, w->model->cuda.calls_cublas ? " and cuBLAS." : ".");
        return;
    }
    put(w, w->model->imports.count ? " * The object needs these symbols from outside:\n *    "
                                   : " * The object needs no symbol from outside.");
    EACH (symbol, w->model->imports)
        text_printf(w->out, "%s %s", symbol_at && symbol_at % 6 == 0 ? "\n *    " : "", symbol);
}

static void write_linking(const writer *w) {
    write_imports(w);
    put(w, "\n * Link with: ");
    write_link_line(w->model, w->out);
    put(w, "\n");
    if (calls_blas(w->model))
        put(w, " * With a parallel-for, call openblas_set_num_threads(1) first, so that two pools do not compete.\n");
}

/* Windows has no aligned_alloc, and a microcontroller may have no heap. */
static void write_allocation(const writer *w) {
    const target *t = w->model->target;
    if (t->is_microcontroller)
        put(w, " *     static _Alignas($_ALIGNMENT) char memory[$_TOTAL_BYTES(1)];\n");
    else if (t->system == OS_WINDOWS)
        put(w, " *     void *memory = _aligned_malloc($_TOTAL_BYTES(1), $_ALIGNMENT);\n");
    else
        put(w, " *     void *memory = aligned_alloc($_ALIGNMENT, $_TOTAL_BYTES(1));\n");
    put(w, " *     @_instance model = @_instance_in(memory, NULL);\n");
}

static void write_loading(const writer *w) {
    put(w, w->model->needs_loading ? " * Then load the weights, which a seed cannot give. "
                                   : " * Or, in place of that call, load the weights. ");
    put(w, "With Kiln's runtime library (<kiln/runtime_blocks.h>):\n"
           " *     kn_block_load(model.weights, @_weight_table, ");
    put_literal(w, w->model->weights_file ? w->model->weights_file : interface_name(w->model, "weights.safetensors"));
    put(w, ", &error);\n"
           " *     @_init_state(&model, seed);\n"
           " *     @_prepare(&model);\n"
           " * Without the library, copy each tensor to its offset in @_weight_table.\n");
}

static void write_introduction(const writer *w) {
    const target *t = w->model->target;
    put(w, "/* The model \"@" HEADER_MARK);
    text_printf(w->out, "%s (", t->triple);
    EACH (variant, w->model->variants) text_printf(w->out, "%s%s", variant_at ? ", " : "", variant.target->cpu_name);
    if (w->model->cuda.is_used) put(w, "CUDA");
    put(w, "). Do not edit: it matches one object file.\n *\n");
    write_linking(w);
    put(w, w->model->cuda.is_used ? " *\n * To set up an instance, which @_release ends:\n"
                                  : " *\n * To set up an instance that runs on the calling thread:\n");
    write_allocation(w);
    if (!w->model->needs_loading) put(w, " *     int status = @_init(&model, seed);\n");
    if (!w->model->embeds_weights) write_loading(w);
    put(w, " */\n#ifndef KILN_EXPORTED_@_H\n#define KILN_EXPORTED_@_H\n\n"
           "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n\n"
           "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n");
}

/* As in kiln/runtime.h and kiln/runtime_blocks.h. */
static void write_shared_types(const writer *w) {
    if (!w->model->cuda.is_used)
        put(w,
            "#ifndef KN_PARALLEL_DEFINED\n#define KN_PARALLEL_DEFINED\n"
            "typedef void (*kn_task)(void *data, size_t task, size_t worker);\n\n"
            "/* A parallel-for. `run` calls `task` once for each number below `count`, in any order, and returns when "
            "all have\n"
            " * ended. Calls that overlap in time get different `worker` numbers, all below `workers`. */\n"
            "typedef struct kn_parallel {\n"
            "    void (*run)(const struct kn_parallel *self, kn_task task, void *data, size_t count);\n"
            "    void *context;\n    size_t workers;\n} kn_parallel;\n#endif\n\n");
    put(w, "#ifndef KN_SLOT_DEFINED\n#define KN_SLOT_DEFINED\n"
           "/* A row-major tensor inside a block. A table of them ends with a NULL name. */\n"
           "typedef struct kn_slot {\n    const char *name, *dtype;\n    int rank;\n    int64_t dims[8];\n"
           "    size_t offset, bytes;\n} kn_slot;\n#endif\n\n");
}

static void write_block_sizes(const writer *w) {
    put(w,
        w->model->cuda.is_used
            ? "/* ---- Memory. The caller has two blocks of the host's; one of 0 bytes may be NULL. ---- */\n\n"
            : "/* ---- Memory. All of it is the caller's. Each block must be aligned; one of 0 bytes may be NULL. ---- "
              "*/\n\n");
    put_size(w, "#define $_ALIGNMENT ", BUFFER_ALIGNMENT);
    put_size(w,
             w->model->embeds_weights ? "#define $_WEIGHTS_BYTES /* they are in the object */ "
                                      : "#define $_WEIGHTS_BYTES ",
             w->model->block_bytes[INSTANCE_WEIGHTS]);
    put_size(w, "#define $_STATE_BYTES ", w->model->block_bytes[INSTANCE_STATE]);
}

static void write_memory(const writer *w) {
    put_size(w, "#define $_PREPARED_BYTES ", w->model->block_bytes[INSTANCE_PREPARED]);
    put(w, "/* The most that a call takes, besides what a parallel-for and the symbols from outside do. */\n");
    put_size(w, "#define $_STACK_BYTES ", w->model->stack_bytes);
    put(w, "/* For a parallel-for with so many workers; 1 for none. */\n#define $_WORKSPACE_BYTES(workers) ");
    text_printf(w->out, "((size_t)%lld + (size_t)%lld * (size_t)(workers))\n", (long long)w->model->workspace.fixed,
                (long long)w->model->workspace.per_worker);
    put(w, "#define $_TOTAL_BYTES(workers) \\\n"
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

static void write_statuses(const writer *w) {
    put(w, "/* ---- Each function returns 0, one of these, or the positive number of a check in the model that failed. "
           "---- */\n\n");
    const char *const names[] = {"#define $_WRONG_CPU ", "#define $_BAD_BLOCK ", "#define $_NULL_BUFFER ",
                                 "#define $_NOT_PREPARED ", "#define $_NO_STATE "};
    const int values[] = {STATUS_WRONG_CPU, STATUS_BAD_BLOCK, STATUS_NULL_BUFFER, STATUS_NOT_PREPARED, STATUS_NO_STATE};
    for (int i = 0; i < COUNT_OF(names); i++) {
        put(w, names[i]);
        text_printf(w->out, "(%d)\n", values[i]);
    }
    if (w->model->cuda.is_used) write_cuda_statuses(w);

    put(w, "\nstatic inline const char *@_status_text(int status) {\n    switch (status) {\n"
           "    case 0: return \"no error\";\n");
    if (!w->model->cuda.is_used) {
        put(w, "    case $_WRONG_CPU: return \"this CPU lacks instructions that the model was compiled for (");
        text_printf(w->out, "%s)\";\n", w->model->target->cpu_name);
    }
    put(w, "    case $_BAD_BLOCK: return \"the instance or one of its blocks is NULL or not aligned\";\n"
           "    case $_NULL_BUFFER: return \"an input or an output is NULL\";\n"
           "    case $_NOT_PREPARED: return \"@_prepare has not been called since the weights were filled\";\n"
           "    case $_NO_STATE: return \"the state is not set up: call @_init_state\";\n");
    if (w->model->cuda.is_used) write_cuda_status_texts(w);
    EACH (message, w->model->failures) {
        text_printf(w->out, "    case %d: return ", message_at + 1);
        put_literal(w, message);
        put(w, ";\n");
    }
    put(w, "    default: return \"unknown status\";\n    }\n}\n\n");
}

static void declare_set_up(const writer *w, const char *comment, const char *name, bool takes_seed) {
    put(w, comment);
    put_function(w, name, "");
    put(w, takes_seed ? ", uint64_t seed);\n" : ");\n");
}

static void write_set_up(const writer *w) {
    put(w, "/* ---- Setting up ---- */\n\n");
    if (!w->model->embeds_weights)
        declare_set_up(w,
                       "/* Gives each weight its initial value for the seed, but for those that the table marks as "
                       "loaded only. */\n",
                       "@_init_weights", true);
    declare_set_up(w, "/* Starts or resets this instance's state. The seed is that of its random numbers. */\n",
                   "@_init_state", true);

    put(w, w->model->cuda.is_used ? "/* Sends the weights to the GPU." : "/* Fills the prepared block.");
    declare_set_up(w, " Call it before the first run, and whenever you have changed the weights yourself. */\n",
                   "@_prepare", false);
    if (!w->model->needs_loading) declare_set_up(w, "/* All of the above, in order. */\n", "@_init", true);
    if (w->model->cuda.is_used) write_cuda_set_up(w);
    put(w, "\n");
}

/* "f32[tokens,64]", with "<=512" for a length that the run computes. */
static void write_type(const writer *w, const exported_entry *entry, const exported_argument *a) {
    const kn_shape *shape = &a->tensor->shape;
    text_printf(w->out, "%s[", kn_dtype_name(a->tensor->dtype));
    for (int d = 0; d < shape->rank; d++) {
        if (d) put(w, ",");
        if (a->lengths[d] >= 0)
            text_printf(w->out, "%s", entry->arguments.items[a->lengths[d]].name);
        else
            text_printf(w->out, "%s%lld", a->lengths[d] == AXIS_IS_COMPUTED ? "<=" : "", (long long)shape->dims[d]);
    }
    put(w, "]");
    if (a->is_length) text_printf(w->out, ", a length of %lld to %lld", (long long)a->range[0], (long long)a->range[1]);
}

static void write_argument(const writer *w, const exported_entry *entry, const exported_argument *a, const char *before,
                           const char *after) {
    const kn_tensor *t = a->tensor;
    text_printf(w->out, "%s%s%s *%s%s ", before, a->is_output ? "" : "const ", c_type_of(a), a->name, after);
    write_type(w, entry, a);
    if (strcmp(a->name, t->name) == 0) return;
    put(w, " ");
    put_literal(w, t->name);
}

static void write_lengths(const writer *w, const exported_entry *entry) {
    put(w, "\n/* A buffer with a length is dense, and only its real size is read or written; the counts above are for "
           "the largest.\n"
           " * An output with one is followed by its real shape. A length outside its range is a failed check, and "
           "changes no\n"
           " * state. */\n");
    EACH (a, entry->arguments)
        for (int end = 0; a.is_length && end < 2; end++)
            text_printf(w->out, "#define %s %lld\n", a.range_macros[end], (long long)a.range[end]);
}

static void write_entry(const writer *w, const exported_entry *entry) {
    text *out = w->out;
    put(w, "/* ---- Entry ");
    put_literal(w, entry->name);
    put(w, entry->writes_weights ? ", which updates the weights ---- */\n\n" : " ---- */\n\n");
    EACH (a, entry->arguments)
        text_printf(out, "#define %s ((size_t)%lld)\n", a.count_macro,
                    (long long)kn_shape_size(a.tensor->shape) * (dtype_is_complex(a.tensor->dtype) ? 2 : 1));
    if (entry->has_lengths) write_lengths(w, entry);
    put(w,
        "\n/* Buffers are row-major and need only an element's alignment. No output may overlap another buffer. */\n");
    if (w->model->cuda.is_used) put(w, "/* Each may be in the host's memory or the GPU's. */\n");
    if (entry->typed) {
        put_function(w, entry->typed, "\n    ");
        put(w, entry->arguments.count ? ",\n" : "\n");
        EACH (a, entry->arguments) {
            write_argument(w, entry, &a, "    ", a_at + 1 < entry->arguments.count ? ", /*" : " /*");
            put(w, " */\n");
        }
        put(w, ");\n/* The same, with the buffers in that order in two arrays. */\n");
    } else {
        put(w, "/* The two arrays hold, in this order:");
        EACH (a, entry->arguments) write_argument(w, entry, &a, "\n *     ", ":");
        put(w, "\n */\n");
    }
    put_function(w, entry->indexed, "");
    put(w, ", const void *const *inputs, void *const *outputs);\n\n");
}

static void write_externs(const writer *w) {
    if (!w->model->externs.count) return;
    put(w,
        "/* ---- For you to define. The context is NULL. Each returns 0, or anything else to end the run. ---- */\n\n");
    EACH (name, w->model->externs)
        text_printf(w->out, "int %s(const void *const *inputs, void *const *outputs, void *context);\n", name);
    put(w, "\n");
}

static void write_table(const writer *w, instance_field kind) {
    put(w, kind == INSTANCE_STATE ? "static const kn_slot @_state_table[] = {\n"
                                  : "static const kn_slot @_weight_table[] = {\n");
    EACH (v, w->model->variables[kind]) {
        const kn_tensor *t = v.tensor;
        put(w, "    {");
        put_literal(w, t->name);
        text_printf(w->out, ", \"%s\", %d, {%s", kn_dtype_name(t->dtype), t->shape.rank, t->shape.rank ? "" : "0");
        for (int d = 0; d < t->shape.rank; d++)
            text_printf(w->out, "%s%lld", d ? ", " : "", (long long)t->shape.dims[d]);
        text_printf(w->out, "}, %lld, %zu},%s\n", (long long)v.offset, tensor_bytes(t),
                    v.loaded_only ? " /* loaded only */" : "");
    }
    text_printf(w->out, "    {NULL, NULL, 0, {%lld}, %lld, %d}}; /* the stamp that kn_block_load leaves */\n\n",
                (long long)w->model->mark, (long long)w->model->stamp_at[kind],
                w->model->block_bytes[kind] ? STAMP_BYTES : 0);
}

void write_header(const interface *model, text *out) {
    const writer *w = &(writer){model, out};
    write_introduction(w);
    write_shared_types(w);
    write_block_sizes(w);
    (model->cuda.is_used ? write_cuda_memory : write_memory)(w);
    write_statuses(w);
    write_set_up(w);
    EACH (entry, w->model->entries) write_entry(w, &entry);
    write_externs(w);
    put(w, "/* ---- What the blocks hold: name, type, rank, shape, offset and bytes ---- */\n\n");
    if (!w->model->embeds_weights) write_table(w, INSTANCE_WEIGHTS);
    write_table(w, INSTANCE_STATE);
    put(w, "#ifdef __cplusplus\n}\n#endif\n");
    if (model->cuda.is_used) write_cuda_definitions(w);
    put(w, "#endif\n");
    if (out->failed) trap_no_memory(model->arena->trap);
}

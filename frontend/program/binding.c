/* Arguments by name. Whatever generated code cannot use in place goes through a row-major copy. Of a buffer
 * on a GPU only the address is ever used. */
#include "kiln/binding.h"
#include "frontend/program/dlpack.h"
#include "frontend/program/gpu/buffers.h"
#include "frontend/program/overlap.h"
#include "frontend/program/program.h"
#include <inttypes.h>
#include <string.h>

typedef struct argument {
    const kn_tensor *declared;
    const argument_lengths *lengths; /* or NULL */
    kn_tensor tensor;                /* its data is what the entry is given, and its shape the real one */
    bool bound, copied;
    strided outside; /* the caller's memory */
    void *own;
    bool is_length, is_shape;        /* of another input, or of another output */
    const struct argument *sized_by; /* if it is one that is not bound: the first input that has it */
} argument;

struct kn_binding {
    arena arena;
    kn_runner *runner;
    int entry, input_count, count;
    argument *arguments; /* inputs, then outputs */
    void **pointers;
    kn_shape *shapes; /* of the outputs, before a run; NULL without lengths */
    bool checked;
};

static bool list_arguments(kn_binding *b) {
    const program_entry *entry = &b->runner->program->signature.entries.items[b->entry];
    b->input_count = entry->inputs.count;
    b->count = b->input_count + entry->outputs.count;
    b->arguments = ARENA_NEW(&b->arena, argument, b->count);
    b->pointers = ARENA_NEW(&b->arena, void *, b->count);
    if (!b->arguments || !b->pointers) return false;

    for (int i = 0; i < b->count; i++) {
        argument *a = &b->arguments[i];
        kn_role role = i < b->input_count ? KN_INPUTS : KN_OUTPUTS;
        int place = role == KN_INPUTS ? i : i - b->input_count;
        a->declared = kn_program_tensor(b->runner->program, b->entry, role, place);
        a->tensor = *a->declared;
        a->lengths = lengths_of_argument(&entry->lengths, role, place);
        for (int d = 0; role == KN_INPUTS && a->lengths && d < a->tensor.shape.rank; d++)
            if (a->lengths->at[d].input >= 0) b->arguments[a->lengths->at[d].input].is_length = true;
        if (role == KN_OUTPUTS && a->lengths) b->arguments[b->input_count + a->lengths->shape_output].is_shape = true;
    }
    if (entry->lengths.of[KN_INPUTS]) b->shapes = ARENA_NEW(&b->arena, kn_shape, entry->outputs.count);
    return b->shapes || !entry->lengths.of[KN_INPUTS];
}

kn_binding *kn_binding_new(kn_runner *runner, const char *entry, kn_error *error) {
    if (!runner) {
        error_null_handle(error, "runner");
        return NULL;
    }
    int number = entry ? kn_program_entry(runner->program, entry) : 0;
    if (number < 0) {
        error_set(error, KN_ERROR_INVALID, "the program has no entry \"%s\"", entry);
        return NULL;
    }
    kn_binding *b = memory_zeroed(sizeof *b);
    if (b) *b = (kn_binding){.runner = runner, .entry = number};
    if (b && list_arguments(b)) return b;
    kn_binding_free(b);
    error_no_memory(error);
    return NULL;
}

void kn_binding_free(kn_binding *b) {
    if (!b) return;
    for (int i = 0; b->arguments && i < b->count; i++) kn_free(b->arguments[i].own);
    arena_free(&b->arena);
    kn_free(b);
}

static const char *role_of(const kn_binding *b, const argument *a) {
    return a < b->arguments + b->input_count ? "input" : "output";
}

static argument *find_argument(const kn_binding *b, kn_role role, const char *name) {
    int first = role == KN_INPUTS ? 0 : b->input_count, end = role == KN_INPUTS ? b->input_count : b->count;
    for (int i = first; name && i < end; i++)
        if (strcmp(b->arguments[i].tensor.name, name) == 0) return &b->arguments[i];
    return NULL;
}

static bool has_length(const argument *a, int axis) { return a->lengths && a->lengths->at[axis].range.has_length; }

static bool lengths_are_in_range(const argument *a, const kn_shape *given, kn_error *error) {
    for (int d = 0; a->lengths && d < given->rank; d++) {
        kn_axis_range range = a->lengths->at[d].range;
        if (range.has_length && (given->dims[d] < range.low || given->dims[d] > range.high))
            return error_set(error, KN_ERROR_INVALID,
                             "axis %d of input \"%s\" has %" PRId64
                             " elements, but the length \"%s\" has the range %" PRId64 "..%" PRId64,
                             d, a->declared->name, given->dims[d], range.length, range.low, range.high);
    }
    return true;
}

static bool fits(const kn_binding *b, const argument *a, const kn_tensor *given, kn_error *error) {
    const kn_tensor *t = a->declared;
    bool is_input = a < b->arguments + b->input_count;
    if (!kn_dtype_size(given->dtype) || kn_shape_size(given->shape) < 0)
        return error_set(error, KN_ERROR_INVALID, "%s \"%s\" was given no valid type or shape", role_of(b, a), t->name);

    bool matches = given->dtype == t->dtype && given->shape.rank == t->shape.rank;
    for (int d = 0; matches && d < t->shape.rank; d++)
        matches = has_length(a, d) ? is_input || given->shape.dims[d] <= t->shape.dims[d]
                                   : given->shape.dims[d] == t->shape.dims[d];
    if (!matches)
        return error_set(error, KN_ERROR_INVALID, "%s \"%s\" is %s%s, but was given %s", role_of(b, a), t->name,
                         a->lengths ? "at most " : "", TENSOR_TYPE(t), TENSOR_TYPE(given));

    if (is_input && !lengths_are_in_range(a, &given->shape, error)) return false;
    return given->data || !tensor_bytes(given) ||
           error_set(error, KN_ERROR_INVALID, "the buffer for %s \"%s\" is NULL", role_of(b, a), t->name);
}

/* It has room for the bounds, and so is not cleared if there are lengths: most of it may never be touched. */
static bool own_memory(argument *a, kn_error *error) {
    if (!a->own) a->own = (a->lengths ? memory_alloc : memory_zeroed)(tensor_bytes(a->declared));
    if (a->own) a->tensor.data = a->own;
    return a->own || error_no_memory(error);
}

static bool check_layout(const kn_binding *b, const argument *a, const strided *x, kn_error *error) {
    if (!is_addressable(x))
        return error_set(error, KN_ERROR_INVALID, "the strides of %s \"%s\" lead out of the address space",
                         role_of(b, a), a->tensor.name);
    overlap found = a < b->arguments + b->input_count ? APART : overlap_within(x);
    if (found == NO_MEMORY_TO_TELL) return error_no_memory(error);
    return found == APART ||
           error_set(error, KN_ERROR_INVALID, "output \"%s\" overlaps itself: its strides give two elements one place",
                     a->tensor.name);
}

/* A run copies what is not aligned by itself. */
static bool suits_gpu(const kn_binding *b, const argument *a, bool is_row_major, kn_error *error) {
    if (a->is_length || a->is_shape)
        return error_set(error, KN_ERROR_UNSUPPORTED,
                         "%s \"%s\" is a %s, which cannot be in a GPU's memory; leave it unbound", role_of(b, a),
                         a->tensor.name, a->is_length ? "length" : "shape");
    return is_row_major ||
           error_set(error, KN_ERROR_UNSUPPORTED, "%s \"%s\" is in a GPU's memory, where it has to be row-major",
                     role_of(b, a), a->tensor.name);
}

/* `strides` counts elements, and is NULL for a row-major tensor. */
static bool bind_strided(kn_binding *b, kn_role role, const kn_tensor *given, const int64_t *strides, kn_error *error) {
    if (role != KN_INPUTS && role != KN_OUTPUTS)
        return error_set(error, KN_ERROR_INVALID, "only inputs and outputs can be bound");
    argument *a = find_argument(b, role, given->name);
    if (!a)
        return error_set(error, KN_ERROR_INVALID, "the entry has no %s \"%s\"", role == KN_INPUTS ? "input" : "output",
                         given->name ? given->name : "(null)");
    if (!fits(b, a, given, error)) return false;

    int64_t element = (int64_t)kn_dtype_size(given->dtype), dense = element;
    strided outside = {(char *)given->data, given->shape, element, {0}};
    bool empty = !tensor_bytes(given), is_row_major = true;
    for (int i = given->shape.rank - 1; !empty && i >= 0; dense *= given->shape.dims[i--]) {
        outside.strides[i] = dense;
        if (!strides || given->shape.dims[i] == 1) continue;
        if (__builtin_mul_overflow(strides[i], element, &outside.strides[i]) || (role == KN_OUTPUTS && !strides[i]))
            return error_set(error, KN_ERROR_INVALID, "%s \"%s\" cannot have a stride of %lld", role_of(b, a),
                             given->name, (long long)strides[i]);
        is_row_major &= outside.strides[i] == dense;
    }

    bool copied = !empty && (!is_row_major || (uintptr_t)given->data % kn_dtype_size(dtype_part(given->dtype)));
    if ((copied || a->is_length || a->is_shape) && !is_host_memory(b->runner->program, given->data)) {
        if (!suits_gpu(b, a, is_row_major, error)) return false;
        copied = false;
    }
    if (copied && !check_layout(b, a, &outside, error)) return false;

    if (copied && !own_memory(a, error)) return false;
    static max_align_t nothing;
    if (!copied) a->tensor.data = a->lengths && empty ? &nothing : given->data;
    a->tensor.shape = given->shape;
    a->bound = true;
    a->copied = copied;
    a->outside = outside;
    b->checked = false;
    return true;
}

bool kn_bind(kn_binding *b, kn_role role, const kn_tensor *tensor, kn_error *error) {
    if (!b) return error_null_handle(error, "binding");
    if (!tensor) return error_set(error, KN_ERROR_INVALID, "the tensor is NULL");
    return bind_strided(b, role, tensor, NULL, error);
}

/* ---- DLPack ---- */

static bool can_reach(const kn_binding *b, const char *name, const dl_tensor *dl, kn_error *error) {
    if (dl->device_type == DL_CPU || dl->device_type == DL_CUDA_HOST || dl->device_type == DL_ROCM_HOST) return true;
    if (dl->device_type != DL_CUDA && dl->device_type != DL_CUDA_MANAGED)
        return error_set(error, KN_ERROR_UNSUPPORTED, "\"%s\" is on DLPack device type %d, not in CPU or CUDA memory",
                         name, dl->device_type);
    if (!b->runner->gpu)
        return error_set(error, KN_ERROR_UNSUPPORTED,
                         "\"%s\" is in a GPU's memory, but the program was compiled for the CPU", name);
    return !dl->device_id ||
           error_set(error, KN_ERROR_INVALID,
                     "\"%s\" is on GPU %d, but the program runs on GPU 0; CUDA_VISIBLE_DEVICES says which that is",
                     name, dl->device_id);
}

bool kn_bind_dlpack(kn_binding *b, kn_role role, const char *name, const void *given, kn_error *error) {
    if (!b) return error_null_handle(error, "binding");
    if (!name || !given) return error_set(error, KN_ERROR_INVALID, "the name or the tensor is NULL");
    dl_tensor dl;
    memcpy(&dl, given, sizeof dl);
    if (!can_reach(b, name, &dl, error)) return false;
    if (dl.rank < 0 || dl.rank > KN_MAX_RANK || (dl.rank && !dl.shape))
        return error_set(error, KN_ERROR_INVALID, "\"%s\" has no shape of 0 to %d dimensions", name, KN_MAX_RANK);
    kn_tensor tensor = {name, KN_BOOL, {.rank = dl.rank}, dl.data ? dl.data + dl.byte_offset : NULL};
    for (int i = 0; i < dl.rank; i++) tensor.shape.dims[i] = dl.shape[i];
    if (dl_dtype(&dl, &tensor.dtype)) return bind_strided(b, role, &tensor, dl.strides, error);
    return error_set(error, KN_ERROR_UNSUPPORTED,
                     "\"%s\" has a DLPack type that Kiln lacks: code %d, %d bits, %d lanes", name, dl.code, dl.bits,
                     dl.lanes);
}

bool kn_bind_dlpack_versioned(kn_binding *b, kn_role role, const char *name, const void *given, kn_error *error) {
    if (!b) return error_null_handle(error, "binding");
    if (!name || !given) return error_set(error, KN_ERROR_INVALID, "the name or the tensor is NULL");

    dl_versioned managed;
    memcpy(&managed.major, given, sizeof managed.major); /* another version may have a shorter struct */
    if (managed.major != DL_MAJOR_VERSION)
        return error_set(error, KN_ERROR_UNSUPPORTED,
                         "\"%s\" is not a DLManagedTensorVersioned of version %d, but of %u", name, DL_MAJOR_VERSION,
                         managed.major);

    memcpy(&managed, given, sizeof managed);
    if (role == KN_OUTPUTS && managed.flags & DL_READ_ONLY)
        return error_set(error, KN_ERROR_INVALID, "output \"%s\" was given a read-only tensor", name);
    return kn_bind_dlpack(b, role, name, &managed.tensor, error);
}

/* ---- Running ---- */

/* An output that is not bound has the binding's memory, which kn_binding_output lets a caller bind as an input. */
static strided place_of(const argument *a) {
    int64_t bytes = (int64_t)tensor_bytes(a->declared);
    return a->bound ? a->outside : (strided){a->own, {1, {bytes}}, 1, {1}};
}

static bool is_apart_from_earlier(const kn_binding *b, const argument *output, kn_error *error) {
    strided written = place_of(output);
    for (const argument *other = b->arguments; other < output; other++) {
        strided place = place_of(other);
        overlap found = overlap_between(&written, &place);
        if (found == NO_MEMORY_TO_TELL) return error_no_memory(error);
        if (found == OVERLAPPING)
            return error_set(error, KN_ERROR_INVALID, "output \"%s\" overlaps %s \"%s\"", output->tensor.name,
                             role_of(b, other), other->tensor.name);
    }
    return true;
}

static bool check_arguments(kn_binding *b, kn_error *error) {
    for (int i = 0; i < b->count; i++) {
        argument *a = &b->arguments[i];
        if (!a->bound && i < b->input_count && !a->is_length)
            return error_set(error, KN_ERROR_INVALID, "input \"%s\" is not bound", a->tensor.name);
        if (!a->bound && !own_memory(a, error)) return false;
        if (i >= b->input_count && !is_apart_from_earlier(b, a, error)) return false;
        b->pointers[i] = (void *)a->tensor.data;
    }
    return true;
}

/* Copies the axes from `axis` on. Returns the position in the row-major copy after them. */
static char *copy_axes(const argument *a, int axis, char *outside, char *inside, bool outwards) {
    const kn_shape *shape = &a->tensor.shape;
    size_t bytes = kn_dtype_size(a->tensor.dtype);
    bool dense_row = axis == shape->rank - 1 && a->outside.strides[axis] == (int64_t)bytes;
    if (axis == shape->rank || dense_row) {
        if (dense_row) bytes *= (size_t)shape->dims[axis];
        memcpy(outwards ? outside : inside, outwards ? inside : outside, bytes);
        return inside + bytes;
    }
    for (int64_t i = 0; i < shape->dims[axis]; i++)
        inside = copy_axes(a, axis + 1, outside + i * a->outside.strides[axis], inside, outwards);
    return inside;
}

static void copy_arguments(const argument *first, const argument *end, bool outwards) {
    for (const argument *a = first; a < end; a++)
        if (a->copied) copy_axes(a, 0, a->outside.data, a->own, outwards);
}

/* ---- Lengths. One that is bound may change between runs, so all this is done for each. ---- */

static bool set_length(argument *length, const argument *input, int axis, kn_error *error) {
    int64_t size = input->tensor.shape.dims[axis];
    if (!length->bound && !length->sized_by) {
        *(int64_t *)length->own = size;
        length->sized_by = input;
    }
    int64_t known = *(const int64_t *)length->tensor.data;
    if (known == size) return true;
    if (length->bound)
        return error_set(error, KN_ERROR_INVALID, "the length \"%s\" is given as %" PRId64 ", but input \"%s\" is %s",
                         length->tensor.name, known, input->tensor.name, TENSOR_TYPE(&input->tensor));
    return error_set(error, KN_ERROR_INVALID,
                     "the length \"%s\" is %" PRId64 " in input \"%s\", but %" PRId64 " in \"%s\"", length->tensor.name,
                     known, length->sized_by->tensor.name, size, input->tensor.name);
}

static bool set_lengths(kn_binding *b, kn_error *error) {
    for (int i = 0; i < b->input_count; i++) b->arguments[i].sized_by = NULL;
    for (const argument *a = b->arguments; a < b->arguments + b->input_count; a++)
        for (int d = 0; d < a->tensor.shape.rank; d++)
            if (has_length(a, d) && !set_length(&b->arguments[a->lengths->at[d].input], a, d, error)) return false;
    return true;
}

static bool same_shape(const kn_shape *a, const kn_shape *b) { return dims_equal(a->rank, a->dims, b->rank, b->dims); }

static bool check_output_room(const argument *a, const kn_shape *written, kn_error *error) {
    const kn_shape *given = &a->outside.shape;
    bool is_foreseen = a->lengths->is_foreseen, holds_any = same_shape(given, &a->declared->shape);
    if (a->copied ? is_foreseen && same_shape(given, written) : holds_any || same_shape(given, written)) return true;

    kn_tensor needed = {NULL, a->tensor.dtype, *written, NULL}, bound = {NULL, a->tensor.dtype, *given, NULL};
    return error_set(error, KN_ERROR_INVALID, "output \"%s\" %s %s in this run, but was given %s%s", a->tensor.name,
                     is_foreseen ? "is" : "needs row-major room for", TENSOR_TYPE(&needed), TENSOR_TYPE(&bound),
                     a->copied ? " with strides" : "");
}

static bool settle_lengths(kn_binding *b, kn_error *error) {
    if (!set_lengths(b, error)) return false;
    kn_program_output_shapes(b->runner->program, b->entry, (const void *const *)b->pointers, b->shapes);
    for (int i = b->input_count; i < b->count; i++) {
        const argument *a = &b->arguments[i];
        if (a->lengths && a->bound && !check_output_room(a, &b->shapes[i - b->input_count], error)) return false;
    }
    return true;
}

static void read_real_shapes(kn_binding *b) {
    argument *outputs = b->arguments + b->input_count;
    for (int i = 0; i < b->count - b->input_count; i++)
        if (outputs[i].lengths)
            outputs[i].tensor.shape =
                shape_after_run(b->shapes[i], outputs[outputs[i].lengths->shape_output].tensor.data);
}

bool kn_binding_run(kn_binding *b, kn_error *error) {
    if (!b) return error_null_handle(error, "binding");
    if (!b->checked && !check_arguments(b, error)) return false;
    b->checked = true;
    const argument *outputs = b->arguments + b->input_count;
    copy_arguments(b->arguments, outputs, false);
    if (b->shapes && !settle_lengths(b, error)) return false;

    if (!kn_run_entry(b->runner, b->entry, (const void *const *)b->pointers, b->pointers + b->input_count, error))
        return false;
    if (b->shapes) read_real_shapes(b);
    copy_arguments(outputs, b->arguments + b->count, true);
    return true;
}

const kn_tensor *kn_binding_output(const kn_binding *b, const char *name) {
    const argument *a = b ? find_argument(b, KN_OUTPUTS, name) : NULL;
    return a && (a->bound || a->own) ? &a->tensor : NULL;
}

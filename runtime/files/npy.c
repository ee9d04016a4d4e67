/* NumPy's .npy: a magic string, a version, the header's length, a Python dictionary, and one array. */
#include "runtime/files/formats.h"
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define MAGIC "\x93NUMPY"
enum { MAGIC_BYTES = 6, VERSION_END = 8, WORD_BYTES = 32 };

/* NumPy has no bfloat16. */
static const char *const type_codes[DTYPE_COUNT] = {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4",
                                                    "u8", "f2", NULL, "f4", "f8", "c8", "c16"};

typedef struct header {
    const char *at, *end;
    kn_tensor tensor;
    bool big_endian, fortran_order;
} header;

bool npy_has_magic(const char *data, size_t size) {
    return size >= MAGIC_BYTES && memcmp(data, MAGIC, MAGIC_BYTES) == 0;
}

static bool accept(header *h, const char *token) {
    while (h->at < h->end && *h->at && strchr(" \t\r\n", *h->at)) h->at++;
    size_t length = strlen(token);
    if ((size_t)(h->end - h->at) < length || memcmp(h->at, token, length) != 0) return false;
    h->at += length;
    return true;
}

static bool read_string(header *h, char word[WORD_BYTES]) {
    if (!accept(h, "'") && !accept(h, "\"")) return false;
    const char *close = memchr(h->at, h->at[-1], (size_t)min64(h->end - h->at, WORD_BYTES));
    if (!close) return false;
    snprintf(word, WORD_BYTES, "%.*s", (int)(close - h->at), h->at);
    h->at = close + 1;
    return true;
}

static bool bad_header(kn_error *error) {
    return MALFORMED(error, "the header is not a dictionary of descr, fortran_order and shape");
}

static bool read_type(header *h, kn_error *error) {
    char word[WORD_BYTES];
    if (accept(h, "["))
        return error_set(error, KN_ERROR_UNSUPPORTED, "the array has a structured type; save one field");
    if (!read_string(h, word)) return bad_header(error);
    h->big_endian = word[0] == '>';
    const char *code = word + (word[0] && strchr("<>|=", word[0]));
    for (h->tensor.dtype = KN_BOOL; dtype_is_valid(h->tensor.dtype); h->tensor.dtype++)
        if (type_codes[h->tensor.dtype] && strcmp(type_codes[h->tensor.dtype], code) == 0) return true;
    return error_set(error, KN_ERROR_UNSUPPORTED, "the array has the type '%s', which Kiln lacks%s", word,
                     strcmp(code, "V2") == 0 ? "; save bfloat16 as safetensors" : "");
}

static bool read_shape(header *h, kn_error *error) {
    kn_shape *shape = &h->tensor.shape;
    if (!accept(h, "(")) return bad_header(error);
    for (bool more = true; !accept(h, ")"); more = accept(h, ",")) {
        if (!more || h->at == h->end || *h->at < '0' || *h->at > '9') return bad_header(error);
        if (shape->rank == KN_MAX_RANK)
            return error_set(error, KN_ERROR_UNSUPPORTED, "the array has more than %d dimensions", KN_MAX_RANK);
        int64_t size = 0;
        while (h->at < h->end && *h->at >= '0' && *h->at <= '9')
            size = min64(10 * size + (*h->at++ - '0'), INT64_MAX / 16);
        shape->dims[shape->rank++] = size;
        accept(h, "L"); /* Python 2 */
    }
    return kn_shape_size(*shape) >= 0 || MALFORMED(error, "the array has an impossible shape");
}

static bool read_order(header *h, kn_error *error) {
    return (h->fortran_order = accept(h, "True")) || accept(h, "False") || bad_header(error);
}

static bool read_dictionary(header *h, kn_error *error) {
    struct {
        const char *key;
        bool (*read)(header *, kn_error *);
        bool seen;
    } fields[] = {{"descr", read_type, false}, {"fortran_order", read_order, false}, {"shape", read_shape, false}};
    if (!accept(h, "{")) return bad_header(error);
    for (int count = 1; count <= COUNT_OF(fields); count++) {
        char key[WORD_BYTES];
        if (!read_string(h, key) || !accept(h, ":")) return bad_header(error);
        int f = 0;
        while (f < COUNT_OF(fields) && strcmp(fields[f].key, key) != 0) f++;
        if (f == COUNT_OF(fields) || fields[f].seen) return bad_header(error);
        fields[f].seen = true;
        if (!fields[f].read(h, error)) return false;
        if (!accept(h, ",") && count < COUNT_OF(fields)) return bad_header(error);
    }
    return (accept(h, "}") && accept(h, "") && h->at == h->end) || bad_header(error);
}

static void swap_bytes(const kn_tensor *t) {
    size_t width = kn_dtype_size(dtype_part(t->dtype));
    for (char *at = (char *)t->data, *end = at + tensor_bytes(t); at < end; at += width)
        for (size_t i = 0; i < width / 2; i++) {
            char low = at[i];
            at[i] = at[width - 1 - i];
            at[width - 1 - i] = low;
        }
}

/* Makes `*owned` a copy of the array in row-major order. */
static bool reorder(kn_tensor *t, void **owned, kn_error *error) {
    int64_t width = (int64_t)kn_dtype_size(t->dtype), size = kn_shape_size(t->shape), from = 0;
    int64_t strides[KN_MAX_RANK], index[KN_MAX_RANK] = {0};
    char *data = memory_alloc(tensor_bytes(t));
    if (!data) return error_no_memory(error);
    for (int d = 0; d < t->shape.rank; d++) strides[d] = d ? strides[d - 1] * t->shape.dims[d - 1] : width;
    for (int64_t i = 0; i < size; i++) {
        memcpy(data + i * width, (const char *)t->data + from, (size_t)width);
        for (int d = t->shape.rank - 1; d >= 0; d--) {
            from += strides[d];
            if (++index[d] < t->shape.dims[d]) break;
            from -= index[d] * strides[d];
            index[d] = 0;
        }
    }
    kn_free(*owned);
    t->data = *owned = data;
    return true;
}

static bool read_array(const char *data, size_t size, kn_tensor *tensor, void **owned, kn_error *error) {
    if (size < VERSION_END + 4) return MALFORMED(error, "the file is cut short: it has %zu bytes", size);
    int major = (unsigned char)data[MAGIC_BYTES], minor = (unsigned char)data[MAGIC_BYTES + 1];
    if (major < 1 || major > 3 || minor != 0)
        return error_set(error, KN_ERROR_UNSUPPORTED, "the .npy version is %d.%d, not 1.0, 2.0 or 3.0", major, minor);
    size_t length = 0, start = VERSION_END + (major == 1 ? 2 : 4);
    memcpy(&length, data + VERSION_END, start - VERSION_END);
    if (length > size - start)
        return MALFORMED(error, "the file is cut short: it has %zu bytes, and its header claims %zu", size, length);
    header h = {data + start, data + start + length, .tensor = {.name = tensor->name, .data = data + start + length}};
    if (!read_dictionary(&h, error)) return false;
    size_t available = size - start - length;
    uint64_t needed = (uint64_t)kn_shape_size(h.tensor.shape) * kn_dtype_size(h.tensor.dtype);
    if (needed != available)
        return MALFORMED(error, "the file %s: %s takes %" PRIu64 " bytes, and %zu follow the header",
                         needed > available ? "is cut short" : "holds more than one array", TENSOR_TYPE(&h.tensor),
                         needed, available);
    if (h.fortran_order && h.tensor.shape.rank > 1 && !reorder(&h.tensor, owned, error)) return false;
    if (h.big_endian) swap_bytes(&h.tensor);
    *tensor = h.tensor;
    return true;
}

bool npy_read(kn_weights *file, const char *name, char *data, size_t size, void *owned, kn_error *error) {
    kn_tensor tensor = {.name = name};
    if (read_array(data, size, &tensor, &owned, error)) return add_file_tensor(file, tensor, owned, error);
    kn_free(owned);
    return false;
}

static void emit_header(kn_dtype dtype, kn_shape shape, byte_sink *put, void *context) {
    enum { START = VERSION_END + 2 };
    char out[6 * BUFFER_ALIGNMENT] = MAGIC "\1";
    int end = START;
    end += snprintf(out + end, sizeof out - (size_t)end, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                    kn_dtype_size(dtype) == 1 ? '|' : '<', type_codes[dtype]);
    for (int d = 0; d < shape.rank; d++)
        end += snprintf(out + end, sizeof out - (size_t)end, "%s%" PRId64, d ? ", " : "", shape.dims[d]);
    end += snprintf(out + end, sizeof out - (size_t)end, "%s), }", shape.rank == 1 ? "," : "");
    while ((end + 1) % BUFFER_ALIGNMENT) out[end++] = ' ';
    out[end++] = '\n';
    memcpy(out + VERSION_END, &(uint16_t){end - START}, 2);
    put(context, out, (size_t)end);
}

/* A bf16 is the upper half of the f32 with the same value. */
static void emit_widened(const kn_tensor *t, byte_sink *put, void *context) {
    uint32_t wide[2048];
    for (int64_t done = 0, size = kn_shape_size(t->shape); done < size; done += COUNT_OF(wide)) {
        int64_t count = min64(size - done, COUNT_OF(wide));
        for (int64_t i = 0; i < count; i++) wide[i] = (uint32_t)scalar_load(KN_U16, t->data, done + i).u << 16;
        put(context, wide, (size_t)count * sizeof *wide);
    }
}

void npy_emit(const kn_tensor *t, byte_sink *put, void *context) {
    emit_header(t->dtype == KN_BF16 ? KN_F32 : t->dtype, t->shape, put, context);
    if (t->dtype == KN_BF16)
        emit_widened(t, put, context);
    else if (tensor_bytes(t))
        put(context, t->data, tensor_bytes(t));
}

void put_in_file(void *writer, const void *data, size_t bytes) { file_write(writer, data, bytes); }

bool npy_write(file_writer *w, const kn_weights *set, kn_error *error) {
    if (set->list.count != 1)
        return error_set(error, KN_ERROR_INVALID, "%s: an .npy file holds one tensor, not %d; use .safetensors or .npz",
                         w->path, set->list.count);
    npy_emit(kn_weights_at(set, 0), put_in_file, w);
    return true;
}

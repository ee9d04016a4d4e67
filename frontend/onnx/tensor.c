/* TensorProtos. The elements are copied once, to aligned memory, from whichever of the encodings holds them. */
#include "frontend/onnx/external.h"
#include "frontend/onnx/source.h"
#include "runtime/weights.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>

kn_dtype onnx_dtype(int64_t code, const char **unsupported) {
    static const struct {
        kn_dtype dtype;
        const char *lacking;
    } types[] = {{.lacking = "undefined"},
                 {.dtype = KN_F32},
                 {.dtype = KN_U8},
                 {.dtype = KN_I8},
                 {.dtype = KN_U16},
                 {.dtype = KN_I16},
                 {.dtype = KN_I32},
                 {.dtype = KN_I64},
                 {.lacking = "string"},
                 {.dtype = KN_BOOL},
                 {.dtype = KN_F16},
                 {.dtype = KN_F64},
                 {.dtype = KN_U32},
                 {.dtype = KN_U64},
                 {.lacking = "complex64"},
                 {.lacking = "complex128"},
                 {.dtype = KN_BF16},
                 {.lacking = "float8e4m3fn"},
                 {.lacking = "float8e4m3fnuz"},
                 {.lacking = "float8e5m2"},
                 {.lacking = "float8e5m2fnuz"},
                 {KN_U8, "uint4"},
                 {KN_I8, "int4"},
                 {.lacking = "float4e2m1"},
                 {.lacking = "float8e8m0"},
                 {KN_U8, "uint2"},
                 {KN_I8, "int2"}};
    bool listed = code >= 0 && code < COUNT_OF(types);
    *unsupported = listed ? types[code].lacking : "unknown";
    return listed ? types[code].dtype : KN_BOOL;
}

int onnx_narrow_bits(int64_t code) {
    return code == ONNX_UINT4 || code == ONNX_INT4 ? 4 : code == ONNX_UINT2 || code == ONNX_INT2 ? 2 : 0;
}

/* Where the elements are. */
typedef struct storage {
    wire raw;
    wire floats;        /* a packed list of all elements, which is the same bytes as raw data */
    size_t float_bytes; /* in all lists */
    onnx_external external;
} storage;

static _Noreturn void bad_tensor(kn_onnx *m, const onnx_tensor *t, const char *what) {
    trap_raise(m->arena.trap, KN_ERROR_FORMAT, "tensor \"%s\" %s", t->tensor.name, what);
}

static int64_t read_count(kn_onnx *m, const onnx_tensor *t, const char *digits) {
    char *end;
    errno = 0;
    long long count = strtoll(digits, &end, 10);
    if (errno || end == digits || *end || count < 0)
        bad_tensor(m, t, "has an external offset or length that is no size");
    return count;
}

static void read_entry(kn_onnx *m, const onnx_tensor *t, wire message, onnx_external *s) {
    const char *key = "", *value = "";
    for (wire_field f; onnx_next_field(m, &message, &f);) {
        if (f.number == ENTRY_KEY) key = onnx_read_string(m, &f);
        if (f.number == ENTRY_VALUE) value = onnx_read_string(m, &f);
    }
    if (strcmp(key, "location") == 0) s->location = value;
    if (strcmp(key, "offset") == 0) s->offset = read_count(m, t, value);
    if (strcmp(key, "length") == 0) s->length = read_count(m, t, value);
}

/* By the type and the dimensions that have come so far; writers put them first. */
static bool holds_all_floats(const onnx_tensor *t, int64_t code, const wire_field *f) {
    const char *unsupported;
    return f->type == WIRE_BYTES && onnx_dtype(code, &unsupported) == KN_F32 &&
           (int64_t)wire_size(f->payload) == kn_shape_size(t->tensor.shape) * (int64_t)sizeof(float);
}

void onnx_describe_as_bytes(onnx_tensor *t, int bits) {
    kn_shape *shape = &t->tensor.shape;
    int fields = 8 / bits;
    t->packed = (onnx_packing){bits, t->tensor.dtype, *shape};
    t->tensor.dtype = KN_U8;
    t->unsupported = NULL;
    if (shape->rank && shape->dims[shape->rank - 1] % fields == 0)
        shape->dims[shape->rank - 1] /= fields;
    else
        *shape = KN_SHAPE(ceil_div(kn_shape_size(*shape), fields));
}

static storage read_description(kn_onnx *m, onnx_tensor *t) {
    trap *exit = m->arena.trap;
    storage s = {.external.length = -1};
    int64_t code = 0;
    kn_shape *shape = &t->tensor.shape;
    const char *odd = NULL;
    wire message = t->source;
    for (wire_field f; onnx_next_field(m, &message, &f);) {
        if (f.number == TENSOR_TYPE) code = (int64_t)wire_value(exit, &f, WIRE_VARINT);
        if (f.number == TENSOR_SEGMENT) odd = "segmented";
        if (f.number == TENSOR_NAME) t->tensor.name = onnx_read_string(m, &f);
        if (f.number == TENSOR_RAW) onnx_set_aside(m, s.raw = wire_bytes(exit, &f));
        if (f.number == TENSOR_FLOATS && holds_all_floats(t, code, &f)) onnx_set_aside(m, s.floats = f.payload);
        s.float_bytes += f.number == TENSOR_FLOATS ? wire_size(f.payload) : 0;
        if (f.number == TENSOR_EXTERNAL) read_entry(m, t, wire_bytes(exit, &f), &s.external);
        if (f.number == TENSOR_LOCATION) t->external = wire_value(exit, &f, WIRE_VARINT) == 1;
        if (f.number != TENSOR_DIMS) continue;
        for (wire dims = onnx_fetch(m, wire_repeated(exit, &f, WIRE_VARINT)); wire_size(dims);) {
            int64_t size = (int64_t)wire_number(exit, &dims, WIRE_VARINT);
            if (shape->rank < KN_MAX_RANK)
                shape->dims[shape->rank++] = size;
            else
                odd = "more than 8 dimensions";
        }
    }
    t->tensor.dtype = onnx_dtype(code, &t->unsupported);
    if (kn_shape_size(*shape) < 0) bad_tensor(m, t, "has a negative dimension, or too many elements");
    if (onnx_narrow_bits(code)) onnx_describe_as_bytes(t, onnx_narrow_bits(code));
    if (odd) t->unsupported = odd;
    return s;
}

static void allocate(kn_onnx *m, onnx_tensor *t) {
    t->tensor.data = t->owned = memory_alloc(tensor_bytes(&t->tensor));
    if (!t->owned) trap_raise(m->arena.trap, KN_ERROR_MEMORY, "out of memory");
}

static void read_raw(kn_onnx *m, onnx_tensor *t, wire raw) {
    if (wire_size(raw) != tensor_bytes(&t->tensor)) bad_tensor(m, t, "has more or fewer bytes than its shape needs");
    t->tensor.data = t->owned = onnx_take_aside(m, raw);
    if (t->owned) return;
    allocate(m, t);
    memcpy(t->owned, raw.at, wire_size(raw));
}

static void read_floats(kn_onnx *m, onnx_tensor *t, const storage *s) {
    if (s->float_bytes > wire_size(s->floats)) bad_tensor(m, t, "has more elements than its shape needs");
    read_raw(m, t, s->floats);
}

/* Every type has its field of numbers, whose low bytes are the element's bits. */
static void read_listed(kn_onnx *m, onnx_tensor *t) {
    kn_dtype dtype = t->tensor.dtype;
    uint64_t field = dtype == KN_F32                      ? TENSOR_FLOATS
                     : dtype == KN_F64                    ? TENSOR_DOUBLES
                     : dtype == KN_I64                    ? TENSOR_INT64S
                     : dtype == KN_U32 || dtype == KN_U64 ? TENSOR_UINT64S
                                                          : TENSOR_INT32S;
    wire_type type = dtype == KN_F32 ? WIRE_32_BITS : dtype == KN_F64 ? WIRE_64_BITS : WIRE_VARINT;
    size_t count = 0, size = (size_t)kn_shape_size(t->tensor.shape), width = kn_dtype_size(dtype);
    if (size > wire_size(t->source)) bad_tensor(m, t, "has fewer elements than its shape needs");
    allocate(m, t);
    wire message = t->source;
    for (wire_field f; wire_next(m->arena.trap, &message, &f);) {
        if (f.number != field) continue;
        for (wire list = wire_repeated(m->arena.trap, &f, type); wire_size(list); count++) {
            uint64_t bits = wire_number(m->arena.trap, &list, type);
            if (count == size) bad_tensor(m, t, "has more elements than its shape needs");
            memcpy((char *)t->owned + count * width, &bits, width);
        }
    }
    if (count < size) bad_tensor(m, t, "has fewer elements than its shape needs");
}

static void read_external(kn_onnx *m, onnx_tensor *t, const onnx_external *part) {
    char path[PATH_MAX];
    if (!part->location) bad_tensor(m, t, "is external, but names no file");
    onnx_find_external(m, t, part, path);
    allocate(m, t);
    onnx_read_external(m, t, part, path);
}

onnx_tensor *onnx_read_tensor(kn_onnx *m, wire message) {
    onnx_tensor *t = ARENA_NEW(&m->arena, onnx_tensor, 1);
    *t = (onnx_tensor){.tensor.name = "", .source = message};
    LIST_PUSH(&m->arena, m->tensors, t);
    storage s = read_description(m, t);
    if (t->unsupported) return t;
    if (t->external)
        read_external(m, t, &s.external);
    else if (wire_size(s.raw))
        read_raw(m, t, s.raw);
    else if (wire_size(s.floats))
        read_floats(m, t, &s);
    else
        read_listed(m, t);
    if (t->tensor.dtype != KN_BOOL) return t;

    onnx_read_aside(m);
    uint8_t *bytes = t->owned;
    for (size_t i = 0; i < tensor_bytes(&t->tensor); i++) bytes[i] = bytes[i] != 0;
    return t;
}

void onnx_unpack_tensor(kn_onnx *m, onnx_tensor *t) {
    const uint8_t *bytes = t->tensor.data;
    int bits = t->packed.bits, sign = t->packed.dtype == KN_I8 ? 1 << (bits - 1) : 0;
    int64_t size = kn_shape_size(t->packed.shape);
    uint8_t *levels = arena_alloc(&m->arena, (size_t)size);
    for (int64_t i = 0; i < size; i++) {
        int field = bytes[i * bits / 8] >> (i * bits % 8) & ((1 << bits) - 1);
        levels[i] = (uint8_t)((field ^ sign) - sign);
    }
    t->tensor = (kn_tensor){t->tensor.name, t->packed.dtype, t->packed.shape, levels};
    t->packed.bits = 0;
}

/* From a jitted function's arguments to kn_run, and back.
 *
 * kiln/_compiled.py describes each program by tuples that start with their kind:
 *   (ARRAY, dtype, shape, the shape as bytes)   (FLOAT,)   (INTEGER,)   (STATIC, type, value)
 *   (SEQUENCE, type, children)   (DICT, keys, children)   (SIZES, dtype, shape), a result that stays on the host
 *   (PACKED, type, (ARRAY, SIZES)), a result with lengths
 * An argument's size of -1 - k is the length that is input k. */
#include "frontend/python/module.h"

#include "kiln/lengths.h"
#include "kiln/program.h"

enum { ARRAY, FLOAT, INTEGER, STATIC, SEQUENCE, DICT, SIZES, PACKED };
/* The fields of an entry. With a LENGTH_COUNT the arrays, which are on the host, give the first inputs, and those give
 * the shapes of the results. */
enum { POSITIONAL, KEYWORDS, RESULTS, INPUT_COUNT, OUTPUT_COUNT, LIBRARY, IDLE_RUNNERS, LENGTH_COUNT, PROGRAM };

typedef struct input {
    Py_buffer view; /* its `obj` is NULL for a number, and for an array on a GPU */
    union {
        double real;
        int64_t integer;
    } number;
} input;

typedef struct call {
    input *held;
    const void **inputs;
    void **outputs;
    Py_ssize_t input_count, output_count; /* so far */
    PyObject *library;                    /* or None */
    kn_shape *shapes;                     /* of the outputs, if they are known beforehand to be other than described */
    bool is_on_device;                    /* some argument is, and so the results will be */
} call;

static PyObject *field(PyObject *tuple, Py_ssize_t index) { return PyTuple_GetItem(tuple, index); }
static long kind_of(PyObject *description) { return PyLong_AsLong(field(description, 0)); }

/* ---- Arguments. Whatever fails here only means that they do not match. ---- */

static bool match(call *c, PyObject *description, PyObject *x);

static bool match_on_device(call *c, PyObject *description, PyObject *x) {
    PyObject *address = PyObject_CallFunctionObjArgs(field(c->library, LIBRARY_ADDRESS), x, field(description, 1),
                                                     field(description, 2), NULL);
    bool matches = address && address != Py_None;
    if (matches) {
        c->held[c->input_count].view.obj = NULL;
        c->inputs[c->input_count++] = PyLong_AsVoidPtr(address);
        c->is_on_device = true;
    }
    Py_XDECREF(address);
    return matches;
}

static bool match_size(call *c, Py_ssize_t described, Py_ssize_t size) {
    if (described >= 0) return described == size;
    int64_t *length = &c->held[-1 - described].number.integer;
    if (*length < 0) *length = size;
    return *length == size;
}

static bool match_array(call *c, PyObject *description, PyObject *x) {
    if (c->library != Py_None && (PyObject *)Py_TYPE(x) != numpy_ndarray) {
        bool matches = match_on_device(c, description, x);
        if (matches || PyErr_Occurred()) return !PyErr_Occurred();
    }

    PyObject *dtype = dtype_of(x);
    bool has_type = dtype && are_equal(dtype, field(description, 1));
    Py_XDECREF(dtype);

    Py_buffer *view = &c->held[c->input_count].view;
    if (!has_type || !view_elements(x, view)) return false;
    c->inputs[c->input_count++] = view->buf;

    PyObject *shape = field(description, 3);
    const Py_ssize_t *sizes = (const Py_ssize_t *)PyBytes_AsString(shape);
    bool matches = (size_t)PyBytes_Size(shape) == (size_t)view->ndim * sizeof *sizes;
    for (int d = 0; matches && d < view->ndim; d++) matches = match_size(c, sizes[d], view->shape[d]);
    return matches;
}

static bool match_number(call *c, long kind, PyObject *x) {
    input *held = &c->held[c->input_count];
    int overflow = 0;
    if (kind == FLOAT && PyFloat_CheckExact(x))
        held->number.real = PyFloat_AsDouble(x);
    else if (kind == INTEGER && PyLong_CheckExact(x))
        held->number.integer = PyLong_AsLongLongAndOverflow(x, &overflow);
    else
        return false;

    held->view.obj = NULL;
    c->inputs[c->input_count++] = &held->number;
    return !overflow;
}

static bool match_sequence(call *c, PyObject *description, PyObject *x) {
    PyObject *children = field(description, 2);
    Py_ssize_t count = PyTuple_Size(children);
    if ((PyObject *)Py_TYPE(x) != field(description, 1) || PySequence_Size(x) != count) return false;

    bool matches = true;
    for (Py_ssize_t i = 0; matches && i < count; i++) {
        PyObject *item = PySequence_GetItem(x, i);
        matches = item && match(c, field(children, i), item);
        Py_XDECREF(item);
    }
    return matches;
}

static bool match_dict(call *c, PyObject *description, PyObject *x) {
    PyObject *keys = field(description, 1), *children = field(description, 2), *key, *item;
    Py_ssize_t count = PyTuple_Size(keys), position = 0;
    if (!PyDict_CheckExact(x) || PyDict_Size(x) != count) return false;

    for (Py_ssize_t i = 0; i < count; i++)
        if (!PyDict_Next(x, &position, &key, &item) || !are_equal(key, field(keys, i)) ||
            !match(c, field(children, i), item))
            return false;
    return true;
}

static bool match(call *c, PyObject *description, PyObject *x) {
    long kind = kind_of(description);
    switch (kind) {
    case ARRAY: return match_array(c, description, x);
    case STATIC: return are_equal(x, field(description, 2));
    case SEQUENCE: return match_sequence(c, description, x);
    case DICT: return match_dict(c, description, x);
    default: return match_number(c, kind, x);
    }
}

/* ---- Results. These give a new reference, or NULL with an exception. ---- */

static PyObject *build(call *c, PyObject *description);

static PyObject *build_array(call *c, PyObject *dtype, PyObject *shape) {
    PyObject *array = PyObject_CallFunctionObjArgs(numpy_empty, shape, dtype, NULL);
    Py_buffer view;
    if (array && PyObject_GetBuffer(array, &view, PyBUF_WRITABLE) == 0) {
        c->outputs[c->output_count++] = view.buf;
        PyBuffer_Release(&view);
        return array;
    }
    Py_XDECREF(array);
    return NULL;
}

/* The run writes the shape again, where nothing reads it. */
static PyObject *build_at_real_size(call *c, PyObject *description) {
    kn_shape *real = &c->shapes[c->output_count];
    PyObject *shape = tuple_of_sizes(real->rank, real->dims), *room = field(field(description, 2), 0);
    PyObject *array = shape ? build_array(c, field(room, 1), shape) : NULL;
    Py_XDECREF(shape);
    if (array) c->outputs[c->output_count++] = real->dims;
    return array;
}

static PyObject *build_on_device(call *c, PyObject *description) {
    return library_empty(c->library, field(description, 1), field(description, 2), &c->outputs[c->output_count++]);
}

static PyObject *build_sequence(call *c, PyObject *description) {
    PyObject *type = field(description, 1), *children = field(description, 2);
    PyObject *items = PyTuple_New(PyTuple_Size(children));
    for (Py_ssize_t i = 0; items && i < PyTuple_Size(children); i++) {
        PyObject *item = build(c, field(children, i));
        if (!item || PyTuple_SetItem(items, i, item) != 0) Py_CLEAR(items);
    }
    if (!items || type == (PyObject *)&PyTuple_Type) return items;

    PyObject *sequence = type == (PyObject *)&PyList_Type ? PySequence_List(items) : PyObject_CallObject(type, items);
    Py_DECREF(items);
    return sequence;
}

static PyObject *build_dict(call *c, PyObject *description) {
    PyObject *keys = field(description, 1), *dict = PyDict_New();
    for (Py_ssize_t i = 0; dict && i < PyTuple_Size(keys); i++) {
        PyObject *item = build(c, field(field(description, 2), i));
        if (!item || PyDict_SetItem(dict, field(keys, i), item) != 0) Py_CLEAR(dict);
        Py_XDECREF(item);
    }
    return dict;
}

static PyObject *build(call *c, PyObject *description) {
    switch (kind_of(description)) {
    case ARRAY:
    case SIZES:
        if (c->is_on_device && kind_of(description) == ARRAY) return build_on_device(c, description);
        return build_array(c, field(description, 1), field(description, 2));
    case PACKED: return c->shapes ? build_at_real_size(c, description) : build_sequence(c, description);
    case SEQUENCE: return build_sequence(c, description);
    case DICT: return build_dict(c, description);
    default: return Py_NewRef(field(description, 2));
    }
}

/* ---- Running ---- */

/* The runner keeps no stream, since the caller may destroy it. */
static bool run_without_gil(const call *c, PyObject *runner) {
    kn_runner *address = PyLong_AsVoidPtr(runner);
    void *stream = NULL;
    if (c->is_on_device && !library_stream(c->library, &stream)) return false;
    kn_error error;
    error.status = KN_OK;

    PyThreadState *thread = PyEval_SaveThread();
    bool ok =
        (!stream || kn_runner_set_stream(address, stream, &error)) && kn_run(address, c->inputs, c->outputs, &error);
    if (stream) kn_runner_set_stream(address, NULL, NULL);
    PyEval_RestoreThread(thread);

    if (!ok) raise_failure(&error);
    return ok;
}

/* A runner serves one thread at a time, and is out of the list meanwhile. */
static PyObject *run(call *c, PyObject *entry) {
    PyObject *idle = field(entry, IDLE_RUNNERS);
    Py_ssize_t last = PyList_Size(idle) - 1;
    if (last < 0) return Py_NewRef(Py_NotImplemented);
    PyObject *runner = Py_NewRef(PyList_GetItem(idle, last));

    bool is_taken = PyList_SetSlice(idle, last, last + 1, NULL) == 0;
    PyObject *results = is_taken ? build(c, field(entry, RESULTS)) : NULL;
    if (results && !run_without_gil(c, runner)) Py_CLEAR(results);
    if (is_taken && PyList_Append(idle, runner) != 0) Py_CLEAR(results);
    Py_DECREF(runner);
    return results;
}

static PyObject *try_entry(PyObject *entry, PyObject *positional, PyObject *keywords) {
    size_t inputs = PyLong_AsSize_t(field(entry, INPUT_COUNT)), outputs = PyLong_AsSize_t(field(entry, OUTPUT_COUNT));
    Py_ssize_t lengths = PyLong_AsSsize_t(field(entry, LENGTH_COUNT));
    size_t shapes = lengths ? outputs : 0;
    input *memory =
        PyMem_Malloc(inputs * sizeof(input) + shapes * sizeof(kn_shape) + (inputs + outputs) * sizeof(void *));
    if (!memory) return PyErr_NoMemory();

    kn_shape *real = (kn_shape *)(memory + inputs);
    void **pointers = (void **)(real + shapes);
    call c = {memory, (const void **)pointers, pointers + inputs,     lengths,
              0,      field(entry, LIBRARY),   lengths ? real : NULL, false};
    for (Py_ssize_t i = 0; i < lengths; i++) {
        c.held[i].view.obj = NULL;
        c.held[i].number.integer = -1;
        c.inputs[i] = &c.held[i].number;
    }

    bool matches = match(&c, field(entry, POSITIONAL), positional) && match(&c, field(entry, KEYWORDS), keywords);
    if (!matches) PyErr_Clear();
    if (matches && lengths)
        matches = kn_program_output_shapes(PyLong_AsVoidPtr(field(entry, PROGRAM)), 0, c.inputs, real);
    PyObject *results = matches ? run(&c, entry) : Py_NewRef(Py_NotImplemented);

    for (Py_ssize_t i = 0; i < c.input_count; i++) PyBuffer_Release(&c.held[i].view);
    PyMem_Free(memory);
    return results;
}

PyObject *dispatch(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    (void)module;
    if (count != 3 || !PyTuple_Check(arguments[0]))
        return PyErr_Format(PyExc_TypeError, "dispatch takes a tuple of entries, the arguments and the keywords");

    for (Py_ssize_t i = 0; i < PyTuple_Size(arguments[0]); i++) {
        PyObject *results = try_entry(field(arguments[0], i), arguments[1], arguments[2]);
        if (results != Py_NotImplemented) return results;
        Py_DECREF(results);
    }
    return Py_NewRef(Py_NotImplemented);
}

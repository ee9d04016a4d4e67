/* From a dict of arrays to kn_session_run, and from its result to arrays that share that memory. On a GPU, the
 * inputs' library allocates the outputs. */
#include "frontend/python/module.h"

#include "kiln/session.h"
#include <string.h>

/* ---- One output's bytes, which keep their result alive ---- */

typedef struct memory {
    PyObject head;
    PyObject *owner;
    void *data;
    Py_ssize_t bytes;
} memory;

static int expose_memory(PyObject *self, Py_buffer *view, int flags) {
    return PyBuffer_FillInfo(view, self, ((memory *)self)->data, ((memory *)self)->bytes, false, flags);
}

static void free_memory(PyObject *self) {
    Py_XDECREF(((memory *)self)->owner);
    PyObject_Free(self);
    Py_DECREF(memory_type);
}

static PyType_Slot memory_slots[] = {
    {Py_bf_getbuffer, (void *)expose_memory}, {Py_tp_dealloc, (void *)free_memory}, {0}};
PyType_Spec memory_specification = {"kiln._call.Memory", sizeof(memory), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                    memory_slots};

static void free_result(PyObject *capsule) { kn_result_free(PyCapsule_GetPointer(capsule, NULL)); }

static PyObject *array_of(const kn_tensor *t, PyObject *owner, PyObject *dtypes) {
    PyObject *shape = tuple_of_sizes(t->shape.rank, t->shape.dims);
    PyObject *dtype = PyList_GetItem(dtypes, t->dtype), *array = NULL;
    memory *m = shape && dtype ? PyObject_New(memory, (PyTypeObject *)memory_type) : NULL;
    if (m) {
        m->owner = Py_NewRef(owner);
        m->data = (void *)t->data;
        m->bytes = kn_shape_size(t->shape) * (Py_ssize_t)kn_dtype_size(t->dtype);
        array = PyObject_CallFunctionObjArgs(numpy_ndarray, shape, dtype, m, NULL);
    }
    Py_XDECREF((PyObject *)m);
    Py_XDECREF(shape);
    return array;
}

static PyObject *arrays_of(kn_result *result, PyObject *dtypes) {
    PyObject *owner = PyCapsule_New(result, NULL, free_result);
    if (!owner) kn_result_free(result);

    PyObject *arrays = owner ? PyList_New(kn_result_count(result)) : NULL;
    for (int i = 0; arrays && i < kn_result_count(result); i++) {
        PyObject *array = array_of(kn_result_at(result, i), owner, dtypes);
        if (!array || PyList_SetItem(arrays, i, array) != 0) Py_CLEAR(arrays);
    }
    Py_XDECREF(owner);
    return arrays;
}

/* ---- Outputs on a GPU ---- */

typedef struct rooms {
    PyObject *library, *dtypes;
    PyObject *by_name;     /* a dict of the library's arrays */
    PyThreadState *thread; /* of the run, which has given up the GIL */
} rooms;

/* An exception stays with the thread until the run has returned. */
static void *allocate_output(const kn_tensor *t, void *context) {
    rooms *own = context;
    void *address = NULL;
    PyEval_RestoreThread(own->thread);

    PyObject *shape = PyErr_Occurred() ? NULL : tuple_of_sizes(t->shape.rank, t->shape.dims);
    PyObject *array =
        shape ? library_empty(own->library, PyList_GetItem(own->dtypes, t->dtype), shape, &address) : NULL;
    PyObject *name = array ? PyBytes_FromString(t->name) : NULL;
    if (!name || PyDict_SetItem(own->by_name, name, array) != 0) address = NULL;
    Py_XDECREF(name);
    Py_XDECREF(array);
    Py_XDECREF(shape);

    own->thread = PyEval_SaveThread();
    return address;
}

static PyObject *cut_to_size(const rooms *own, const kn_tensor *t) {
    PyObject *name = PyBytes_FromString(t->name), *shape = name ? tuple_of_sizes(t->shape.rank, t->shape.dims) : NULL;
    PyObject *cut = PyTuple_GetItem(own->library, LIBRARY_CUT);
    PyObject *array = shape ? PyObject_CallFunctionObjArgs(cut, PyDict_GetItem(own->by_name, name), shape, NULL) : NULL;
    Py_XDECREF(shape);
    Py_XDECREF(name);
    return array;
}

static PyObject *arrays_on_device(kn_result *result, const rooms *own) {
    PyObject *arrays = PyErr_Occurred() ? NULL : PyList_New(kn_result_count(result));
    for (int i = 0; arrays && i < kn_result_count(result); i++) {
        PyObject *array = cut_to_size(own, kn_result_at(result, i));
        if (!array || PyList_SetItem(arrays, i, array) != 0) Py_CLEAR(arrays);
    }
    kn_result_free(result);
    return arrays;
}

/* ---- The request. It owns its containers, so that no other thread can take a name or an array away. ---- */

typedef struct request {
    PyObject *feed, *names;
    PyObject *library; /* or NULL. With one, an input that is not NumPy's is a DeviceArray */
    Py_buffer *views;
    kn_tensor *inputs;
    const char **outputs;
    int input_count, output_count; /* so far */
} request;

static const char *text_of(PyObject *name) {
    Py_ssize_t length;
    const char *text = PyUnicode_AsUTF8AndSize(name, &length);
    return text && strlen(text) == (size_t)length ? text : NULL;
}

static int code_of(PyObject *x, PyObject *dtypes) {
    PyObject *dtype = dtype_of(x);
    int code = dtype ? (int)PyList_Size(dtypes) - 1 : -1;
    while (code >= 0 && !are_equal(dtype, PyList_GetItem(dtypes, code))) code--;
    Py_XDECREF(dtype);
    return code;
}

static bool view_on_host(PyObject *x, Py_buffer *view, kn_tensor *t) {
    if (!view_elements(x, view)) return false;
    t->data = view->buf;
    t->shape.rank = view->ndim;
    for (int d = 0; d < view->ndim && d < KN_MAX_RANK; d++) t->shape.dims[d] = view->shape[d];
    return true;
}

static bool add_input(request *r, PyObject *name, PyObject *x, PyObject *dtypes) {
    const char *text = text_of(name);
    int code = text ? code_of(x, dtypes) : -1;
    if (code < 0) return false;
    Py_buffer *view = &r->views[r->input_count];
    kn_tensor *t = &r->inputs[r->input_count];
    *t = (kn_tensor){.name = text, .dtype = (kn_dtype)code};

    bool is_on_device = r->library && (PyObject *)Py_TYPE(x) != numpy_ndarray;
    view->obj = NULL;
    if (!(is_on_device ? view_on_device(x, t) : view_on_host(x, view, t))) return false;
    r->input_count++;
    return t->shape.rank <= KN_MAX_RANK;
}

static bool fill_in(request *r, PyObject *dtypes) {
    PyObject *name, *x;
    for (Py_ssize_t position = 0; PyDict_Next(r->feed, &position, &name, &x);)
        if (!add_input(r, name, x, dtypes)) return false;
    for (; r->output_count < PyTuple_Size(r->names); r->output_count++)
        if (!(r->outputs[r->output_count] = text_of(PyTuple_GetItem(r->names, r->output_count)))) return false;
    return true;
}

static kn_result *run_without_gil(kn_session *session, const request *r, const kn_request_options *options,
                                  rooms *own) {
    kn_error error;
    error.status = KN_OK;
    own->thread = PyEval_SaveThread();
    kn_result *result = kn_session_run_with(session, r->input_count, r->inputs, options, &error);
    PyEval_RestoreThread(own->thread);

    if (!result && !PyErr_Occurred()) raise_failure(&error);
    return result;
}

static PyObject *serve(kn_session *session, request *r, PyObject *dtypes) {
    if (!fill_in(r, dtypes)) {
        PyErr_Clear();
        return Py_NewRef(Py_NotImplemented);
    }

    rooms own = {r->library, dtypes, r->library ? PyDict_New() : NULL, NULL};
    kn_request_options options = {
        sizeof options, r->output_count, r->outputs, NULL, r->library ? allocate_output : NULL, &own};
    PyObject *arrays = NULL;
    if (!r->library || (own.by_name && library_stream(r->library, &options.stream))) {
        kn_result *result = run_without_gil(session, r, &options, &own);
        if (result) arrays = r->library ? arrays_on_device(result, &own) : arrays_of(result, dtypes);
    }
    Py_XDECREF(own.by_name);
    return arrays;
}

PyObject *run_session(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    enum { SESSION, DTYPES, NAMES, FEED, LIBRARY, ARGUMENT_COUNT };
    (void)module;
    if (count != ARGUMENT_COUNT) return PyErr_Format(PyExc_TypeError, "run_session takes five arguments");
    if (!PyDict_CheckExact(arguments[FEED])) return Py_NewRef(Py_NotImplemented);

    request r = {.feed = PyDict_Copy(arguments[FEED]),
                 .library = arguments[LIBRARY] == Py_None ? NULL : arguments[LIBRARY]};
    if (r.feed) r.names = arguments[NAMES] == Py_None ? PyTuple_New(0) : PySequence_Tuple(arguments[NAMES]);
    size_t inputs = r.names ? (size_t)PyDict_Size(r.feed) : 0, outputs = r.names ? (size_t)PyTuple_Size(r.names) : 0;
    if (r.names) r.views = PyMem_Malloc(inputs * (sizeof *r.views + sizeof *r.inputs) + outputs * sizeof *r.outputs);
    if (r.names && !r.views) PyErr_NoMemory();

    PyObject *arrays = NULL;
    if (r.views) {
        r.inputs = (kn_tensor *)(r.views + inputs);
        r.outputs = (const char **)(r.inputs + inputs);
        arrays = serve(PyLong_AsVoidPtr(arguments[SESSION]), &r, arguments[DTYPES]);
    }

    for (int i = 0; i < r.input_count; i++) PyBuffer_Release(&r.views[i]);
    PyMem_Free(r.views);
    Py_XDECREF(r.names);
    Py_XDECREF(r.feed);
    return arrays;
}

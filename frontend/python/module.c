#include "frontend/python/module.h"

PyObject *numpy_empty, *numpy_ndarray, *memory_type;
static PyObject *dtype_name, *shape_name, *address_name, *run_failure;

PyObject *dtype_of(PyObject *x) { return PyObject_GetAttr(x, dtype_name); }

/* A dtype also equals a type or a string that names it, so the kinds have to be the same first. */
bool are_equal(PyObject *a, PyObject *b) {
    return a == b || (Py_TYPE(a) == Py_TYPE(b) && PyObject_RichCompareBool(a, b, Py_EQ) == 1);
}

bool view_elements(PyObject *x, Py_buffer *view) {
    /* A subclass may mean more than its elements, as a masked array does, so Python has to look at it. */
    if ((PyObject *)Py_TYPE(x) != numpy_ndarray && PyObject_TypeCheck(x, (PyTypeObject *)numpy_ndarray)) return false;
    if (PyObject_GetBuffer(x, view, PyBUF_ND) != 0) return false;
    size_t alignment = (size_t)view->itemsize < sizeof(double) ? (size_t)view->itemsize : sizeof(double);
    if (alignment && ((uintptr_t)view->buf % alignment == 0 || !view->len)) return true;
    PyBuffer_Release(view);
    return false;
}

PyObject *tuple_of_sizes(int rank, const int64_t *sizes) {
    PyObject *shape = PyTuple_New(rank);
    for (int d = 0; shape && d < rank; d++) {
        PyObject *size = PyLong_FromLongLong(sizes[d]);
        if (!size || PyTuple_SetItem(shape, d, size) != 0) Py_CLEAR(shape);
    }
    return shape;
}

void raise_failure(const kn_error *error) {
    PyObject *reason = Py_BuildValue("(iy)", (int)error->status, error->message);
    if (reason) PyErr_SetObject(run_failure, reason);
    Py_XDECREF(reason);
}

bool view_on_device(PyObject *x, kn_tensor *t) {
    PyObject *address = PyObject_GetAttr(x, address_name), *shape = address ? PyObject_GetAttr(x, shape_name) : NULL;
    if (shape) {
        t->data = PyLong_AsVoidPtr(address);
        t->shape.rank = (int)PyTuple_Size(shape);
        for (int d = 0; d < t->shape.rank && d < KN_MAX_RANK; d++)
            t->shape.dims[d] = PyLong_AsLongLong(PyTuple_GetItem(shape, d));
    }
    Py_XDECREF(address);
    Py_XDECREF(shape);
    return !PyErr_Occurred();
}

PyObject *library_empty(PyObject *library, PyObject *dtype, PyObject *shape, void **address) {
    PyObject *pair = PyObject_CallFunctionObjArgs(PyTuple_GetItem(library, LIBRARY_EMPTY), dtype, shape, NULL);
    if (!pair) return NULL;
    *address = PyLong_AsVoidPtr(PyTuple_GetItem(pair, 1));
    PyObject *array = PyErr_Occurred() ? NULL : Py_NewRef(PyTuple_GetItem(pair, 0));
    Py_DECREF(pair);
    return array;
}

bool library_stream(PyObject *library, void **stream) {
    PyObject *number = PyObject_CallNoArgs(PyTuple_GetItem(library, LIBRARY_STREAM));
    if (number) *stream = PyLong_AsVoidPtr(number);
    Py_XDECREF(number);
    return !PyErr_Occurred();
}

#define FAST(function) (PyCFunction)(void (*)(void)) function, METH_FASTCALL
static PyMethodDef functions[] = {
    {"dispatch", FAST(dispatch), "(entries, arguments, keywords): runs the first that matches and has an idle runner."},
    {"run_session", FAST(run_session), "(address, dtypes, output names or None, feed, library or None): gives arrays."},
    {"read_capsule", read_capsule, METH_O, "Gives (address, kn_dtype, shape, is row-major, is writable)."},
    {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "kiln._call", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__call(void) {
    PyObject *numpy = PyImport_ImportModule("numpy");
    bool ok = numpy && (numpy_empty = PyObject_GetAttrString(numpy, "empty")) &&
              (numpy_ndarray = PyObject_GetAttrString(numpy, "ndarray")) &&
              (dtype_name = PyUnicode_InternFromString("dtype")) &&
              (shape_name = PyUnicode_InternFromString("shape")) &&
              (address_name = PyUnicode_InternFromString("address")) &&
              (memory_type = PyType_FromSpec(&memory_specification)) &&
              (run_failure = PyErr_NewException("kiln._call.RunFailure", NULL, NULL));
    Py_XDECREF(numpy);

    PyObject *module = ok ? PyModule_Create(&definition) : NULL;
    if (module && PyModule_AddObjectRef(module, "RunFailure", run_failure) != 0) Py_CLEAR(module);
    return module;
}

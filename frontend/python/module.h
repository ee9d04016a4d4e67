/* kiln._call: the paths of the Python package that have to be quick. Everything else goes through cffi. Each gives
 * NotImplemented for arguments that are not ready as they are, and Python then converts them. */
#pragma once
#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#include "kiln/runtime.h"

extern PyObject *numpy_empty, *numpy_ndarray, *memory_type;

/* A new reference to x's dtype; NULL, perhaps with an exception, if it has none. */
PyObject *dtype_of(PyObject *x);
bool are_equal(PyObject *a, PyObject *b);
/* False, perhaps with an exception and with nothing to release, unless x is row-major and aligned. */
bool view_elements(PyObject *x, Py_buffer *view);
PyObject *tuple_of_sizes(int rank, const int64_t *sizes);
/* Raises RunFailure(status, message). */
void raise_failure(const kn_error *error);

/* A library of arrays on a GPU is a tuple of these methods, which kiln/_device.py explains. */
enum { LIBRARY_ADDRESS, LIBRARY_EMPTY, LIBRARY_STREAM, LIBRARY_CUT };
/* These fail with an exception. The first takes the data and the shape of a DeviceArray. */
bool view_on_device(PyObject *x, kn_tensor *t);
PyObject *library_empty(PyObject *library, PyObject *dtype, PyObject *shape, void **address);
bool library_stream(PyObject *library, void **stream);

PyObject *dispatch(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *run_session(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *read_capsule(PyObject *module, PyObject *capsule);
extern PyType_Spec memory_specification;

/* What a DLPack capsule says of its tensor. The capsule is only borrowed, so it still frees the tensor itself. */
#include "frontend/python/module.h"

#include "frontend/program/dlpack.h"

static bool is_row_major(const dl_tensor *dl) {
    bool is_dense = true, is_empty = false;
    uint64_t dense = 1;
    for (int d = dl->rank - 1; dl->strides && d >= 0; dense *= (uint64_t)dl->shape[d--]) {
        is_dense &= dl->shape[d] == 1 || (uint64_t)dl->strides[d] == dense;
        is_empty |= dl->shape[d] == 0;
    }
    return is_dense || is_empty;
}

PyObject *read_capsule(PyObject *module, PyObject *capsule) {
    (void)module;
    bool is_versioned = PyCapsule_IsValid(capsule, "dltensor_versioned");
    const void *content = PyCapsule_GetPointer(capsule, is_versioned ? "dltensor_versioned" : "dltensor");
    if (!content) return NULL;
    const dl_versioned *managed = is_versioned ? content : NULL;
    if (managed && managed->major != DL_MAJOR_VERSION)
        return PyErr_Format(PyExc_BufferError, "the array is of DLPack %u, but Kiln reads version 1", managed->major);

    const dl_tensor *dl = managed ? &managed->tensor : content;
    kn_dtype dtype;
    if (!dl_dtype(dl, &dtype))
        return PyErr_Format(PyExc_BufferError,
                            "the array has a DLPack type that Kiln lacks: code %d, %d bits, %d lanes", dl->code,
                            dl->bits, dl->lanes);

    unsigned long long address = (uintptr_t)dl->data + dl->byte_offset;
    bool is_writable = !managed || !(managed->flags & (DL_READ_ONLY | DL_IS_COPIED));
    return Py_BuildValue("(KiNOO)", address, (int)dtype, tuple_of_sizes(dl->rank, dl->shape),
                         is_row_major(dl) ? Py_True : Py_False, is_writable ? Py_True : Py_False);
}

#include "native.h"

void raise_failure(const dg_error *err)
{
    PyObject *library = PyImport_ImportModule("dougong._library");
    PyObject *error =
        library ? PyObject_CallMethod(library, "failure", "iy", err->status, err->message) : NULL;

    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(library);
}

static PyMethodDef functions[] = {
    {"address_of", native_address_of, METH_O},
    {"allocate", native_allocate, METH_VARARGS},
    {"adopt", native_adopt, METH_VARARGS},
    {"interruptibly", native_interruptibly, METH_VARARGS},
    {"run", (PyCFunction)(void (*)(void))native_run, METH_FASTCALL},
    {NULL},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, "dougong._native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    return PyModuleDef_Init(&module);
}

#include "native.h"

static PyMethodDef functions[] = {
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

/* Between numpy's arrays and dg_array, without a copy. */
#include "native.h"

/* What the capsule of `__array_struct__` points to: numpy's PyArrayInterface. */
struct array_interface {
    int two, rank;
    char kind;
    int item_size, flags;
    Py_ssize_t *shape, *strides;
    void *data;
    PyObject *dtype;
};

enum { C_CONTIGUOUS = 0x1, ALIGNED = 0x100, WRITEABLE = 0x400, HAS_DTYPE = 0x800 };

static struct {
    PyObject *ndarray, *asarray;
    PyObject *dtype_name, *interface_name; /* of attributes */
    PyObject *memory_type;
} numpy;

/* ---- Outputs ---- */

/* The base of an output: releases its data once no array refers to it. */
struct memory {
    PyObject head;
    struct array_interface interface;
    Py_ssize_t shape[DG_MAX_RANK];
};

static PyObject *memory_interface(PyObject *self, void *Py_UNUSED(closure))
{
    return PyCapsule_New(&((struct memory *)self)->interface, NULL, NULL);
}

static void memory_free(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    struct memory *memory = (struct memory *)self;

    dg_free(memory->interface.data);
    Py_DECREF(memory->interface.dtype);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *make_memory_type(void)
{
    static PyGetSetDef attributes[] = {{"__array_struct__", memory_interface}, {NULL}};
    PyType_Slot slots[] = {{Py_tp_getset, attributes}, {Py_tp_dealloc, memory_free}, {0}};
    PyType_Spec spec = {"dougong._native.Memory", sizeof(struct memory), .slots = slots,
                        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION};

    return PyType_FromSpec(&spec);
}

PyObject *adopt_array(const dg_array *array, PyObject *dtype)
{
    struct memory *memory = PyObject_New(struct memory, (PyTypeObject *)numpy.memory_type);
    if (!memory) {
        dg_free(array->data);
        return NULL;
    }

    for (int axis = 0; axis < array->rank; axis++)
        memory->shape[axis] = array->dims[axis];
    memory->interface = (struct array_interface){
        .two = 2,
        .rank = array->rank,
        .flags = C_CONTIGUOUS | ALIGNED | WRITEABLE | HAS_DTYPE,
        .shape = memory->shape,
        .data = array->data,
        .dtype = Py_NewRef(dtype),
    };
    PyObject *result = PyObject_CallFunctionObjArgs(numpy.asarray, memory, NULL);
    Py_DECREF(memory);
    return result;
}

static PyObject *adopt_record(PyObject *arguments, bool allocates)
{
    PyObject *record, *dtype;
    dg_array array;
    dg_error err;

    if (!PyArg_ParseTuple(arguments, "OO", &record, &dtype) || !read_record(record, &array) ||
        !load_numpy())
        return NULL;
    if (allocates && dg_array_allocate(&array, &err) != DG_OK) {
        raise_failure(&err);
        return NULL;
    }
    return adopt_array(&array, dtype);
}

PyObject *native_adopt(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    return adopt_record(arguments, false);
}

PyObject *native_allocate(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    return adopt_record(arguments, true);
}

/* ---- Inputs ---- */

bool read_record(PyObject *record, dg_array *array)
{
    if (!PyBytes_Check(record) || PyBytes_Size(record) != sizeof *array) {
        PyErr_SetString(PyExc_TypeError, "a record must be the bytes of a dg_array");
        return false;
    }
    memcpy(array, PyBytes_AsString(record), sizeof *array);
    return true;
}

static bool read_interface(const struct array_interface *interface, dg_array *array)
{
    int flags = C_CONTIGUOUS | ALIGNED;

    if ((interface->flags & flags) != flags || interface->rank > DG_MAX_RANK)
        return false;
    array->rank = interface->rank;
    array->data = interface->data;
    for (int axis = 0; axis < array->rank; axis++)
        array->dims[axis] = interface->shape[axis];
    return true;
}

bool borrow_plain_array(PyObject *value, PyObject *dtype, dg_array *array)
{
    if ((PyObject *)Py_TYPE(value) != numpy.ndarray)
        return false;

    PyObject *its_dtype = PyObject_GetAttr(value, numpy.dtype_name);
    PyObject *capsule = its_dtype == dtype ? PyObject_GetAttr(value, numpy.interface_name) : NULL;
    bool is_plain = capsule && read_interface(PyCapsule_GetPointer(capsule, NULL), array);

    if (!capsule)
        PyErr_Clear();
    Py_XDECREF(capsule);
    Py_XDECREF(its_dtype);
    return is_plain;
}

PyObject *native_address_of(PyObject *Py_UNUSED(module), PyObject *array)
{
    PyObject *capsule = load_numpy() ? PyObject_GetAttr(array, numpy.interface_name) : NULL;
    const struct array_interface *interface = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
    PyObject *address = interface ? PyLong_FromVoidPtr(interface->data) : NULL;

    Py_XDECREF(capsule);
    return address;
}

bool load_numpy(void)
{
    if (numpy.memory_type)
        return true;

    PyObject *module = PyImport_ImportModule("numpy");
    numpy.ndarray = module ? PyObject_GetAttrString(module, "ndarray") : NULL;
    numpy.asarray = numpy.ndarray ? PyObject_GetAttrString(module, "asarray") : NULL;
    numpy.dtype_name = numpy.asarray ? PyUnicode_InternFromString("dtype") : NULL;
    numpy.interface_name = numpy.dtype_name ? PyUnicode_InternFromString("__array_struct__") : NULL;
    numpy.memory_type = numpy.interface_name ? make_memory_type() : NULL;
    Py_XDECREF(module);
    return numpy.memory_type;
}

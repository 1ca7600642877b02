/* A session's run. Plain arrays go straight through, and their ports convert the others. */
#include "native.h"

enum { SESSION, INPUT_PORTS, INPUTS, OUTPUT_PORTS, OUTPUTS, IS_OVER, TAKE_TRACE, N_ARGUMENTS };
enum { PORT_NAME, PORT_CODE, PORT_DTYPE, PORT_CONVERT, PORT_ADOPT }; /* the fields of a Port */
enum { FEW_ARRAYS = 16 };

/* References that keep a dg_array's name and data alive. */
struct holder {
    PyObject *port, *value; /* the value is None for an output that the library allocates */
};

/* The inputs, and then the outputs. */
struct call {
    dg_array *arrays;
    struct holder *holders;
    Py_ssize_t count, capacity, n_inputs;
};

static dg_dtype port_code(PyObject *port)
{
    return (dg_dtype)PyLong_AsLong(PyTuple_GetItem(port, PORT_CODE));
}

static bool describe(struct holder *holder, bool is_output, dg_array *array)
{
    PyObject *port = holder->port, *value = holder->value;

    *array = (dg_array){.dtype = port_code(port)};
    if ((is_output && value == Py_None) ||
        borrow_plain_array(value, PyTuple_GetItem(port, PORT_DTYPE), array))
        return true;

    holder->value = PyObject_CallFunctionObjArgs(PyTuple_GetItem(port, PORT_CONVERT), value, NULL);
    Py_DECREF(value);
    PyObject *record = holder->value ? PyTuple_GetItem(holder->value, 0) : NULL;
    return record && read_record(record, array);
}

static bool add_arrays(struct call *call, PyObject *ports, PyObject *values, bool are_outputs)
{
    PyObject *name, *value;

    for (Py_ssize_t position = 0; PyDict_Next(values, &position, &name, &value);) {
        if (call->count == call->capacity) {
            PyErr_SetString(PyExc_RuntimeError, "the feed changed size during the run");
            return false;
        }
        struct holder *holder = &call->holders[call->count];
        dg_array *array = &call->arrays[call->count++];

        holder->value = Py_NewRef(value);
        holder->port = Py_XNewRef(PyDict_GetItem(ports, name));
        if (!holder->port) /* it makes one up for an unknown name */
            holder->port = PyObject_GetItem(ports, name);
        if (!holder->port || !describe(holder, are_outputs, array))
            return false;
        array->name = PyBytes_AsString(PyTuple_GetItem(holder->port, PORT_NAME));
    }
    return true;
}

static PyObject *take_output(const struct holder *holder, const dg_array *array)
{
    PyObject *dtype = PyTuple_GetItem(holder->port, PORT_DTYPE);

    if (holder->value != Py_None)
        return Py_NewRef(holder->value);
    if (dtype != Py_None && array->dtype == port_code(holder->port))
        return adopt_array(array, dtype);
    return PyObject_CallFunction(PyTuple_GetItem(holder->port, PORT_ADOPT), "N",
                                 PyBytes_FromStringAndSize((const char *)array, sizeof *array));
}

/* Fills `results`. If that is NULL, or after a failure, it frees the outputs instead. */
static PyObject *take_outputs(const struct call *call, PyObject *results)
{
    for (Py_ssize_t i = call->n_inputs; i < call->count; i++) {
        if (results) {
            PyObject *output = take_output(&call->holders[i], &call->arrays[i]);
            if (!output || PyList_SetItem(results, i - call->n_inputs, output) != 0)
                Py_CLEAR(results);
        } else if (call->holders[i].value == Py_None) {
            dg_free(call->arrays[i].data);
        }
    }
    return results;
}

static bool hand_over_trace(const char *trace, PyObject *take_trace)
{
    PyObject *result = PyObject_CallFunction(take_trace, "y", trace);

    Py_XDECREF(result);
    return result;
}

static PyObject *run_call(dg_session *session, const struct call *call, PyObject *is_over,
                          PyObject *take_trace)
{
    size_t n_inputs = (size_t)call->n_inputs, n_outputs = (size_t)call->count - n_inputs;
    dg_array *inputs = call->arrays, *outputs = inputs + n_inputs;
    struct listener listener = {is_over};
    char *trace = NULL;
    dg_error err;

    PyThreadState *thread = PyEval_SaveThread();
    dg_status status =
        take_trace == Py_None
            ? dg_session_run_with_progress(session, inputs, n_inputs, outputs, n_outputs,
                                           listen_for_stop, &listener, &err)
            : dg_session_run_traced(session, inputs, n_inputs, outputs, n_outputs, listen_for_stop,
                                    &listener, &trace, &err);
    PyEval_RestoreThread(thread);

    bool has_raised = raise_what_was_heard(&listener);
    if (status != DG_OK) {
        if (!has_raised)
            raise_failure(&err);
        return NULL;
    }
    has_raised = has_raised || (trace && !hand_over_trace(trace, take_trace));
    dg_free(trace);
    return take_outputs(call, has_raised ? NULL : PyList_New((Py_ssize_t)n_outputs));
}

static PyObject *describe_and_run(struct call *call, PyObject *const *arguments)
{
    dg_session *session = PyLong_AsVoidPtr(arguments[SESSION]);
    PyObject *results = NULL;

    bool has_inputs = session && add_arrays(call, arguments[INPUT_PORTS], arguments[INPUTS], false);
    call->n_inputs = call->count;
    if (has_inputs && add_arrays(call, arguments[OUTPUT_PORTS], arguments[OUTPUTS], true))
        results = run_call(session, call, arguments[IS_OVER], arguments[TAKE_TRACE]);
    for (Py_ssize_t i = 0; i < call->count; i++) {
        Py_XDECREF(call->holders[i].port);
        Py_XDECREF(call->holders[i].value);
    }
    return results;
}

PyObject *native_run(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count)
{
    if (count != N_ARGUMENTS || !PyDict_Check(arguments[INPUTS]) ||
        !PyDict_Check(arguments[OUTPUTS])) {
        PyErr_BadArgument();
        return NULL;
    }
    if (!load_numpy())
        return NULL;

    dg_array arrays[FEW_ARRAYS];
    struct holder holders[FEW_ARRAYS];
    struct call call = {arrays, holders};
    call.capacity = PyDict_Size(arguments[INPUTS]) + PyDict_Size(arguments[OUTPUTS]);
    if (call.capacity <= FEW_ARRAYS)
        return describe_and_run(&call, arguments);

    call.arrays = PyMem_New(dg_array, call.capacity);
    call.holders = PyMem_New(struct holder, call.capacity);
    PyObject *results =
        call.arrays && call.holders ? describe_and_run(&call, arguments) : PyErr_NoMemory();
    PyMem_Free(call.arrays);
    PyMem_Free(call.holders);
    return results;
}

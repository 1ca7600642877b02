/* Lets Python's signal handlers run during a long call, so that Ctrl-C ends it. */
#include "native.h"

#include <unistd.h>

static bool should_stop(PyObject *is_over)
{
    if (PyErr_CheckSignals() != 0)
        return true;
    if (is_over == Py_None)
        return false;

    PyObject *answer = PyObject_CallNoArgs(is_over);
    bool stops = !answer || PyObject_IsTrue(answer);
    Py_XDECREF(answer);
    return stops;
}

bool listen_for_stop(const dg_progress *progress)
{
    struct listener *listener = progress->context;

    /* Handlers run only on the main thread, so the others need not wait for the GIL. */
    if (listener->is_over == Py_None && gettid() != getpid())
        return true;
    if (listener->raised[0])
        return false;

    PyGILState_STATE gil = PyGILState_Ensure();
    bool stops = should_stop(listener->is_over);
    PyErr_Fetch(&listener->raised[0], &listener->raised[1], &listener->raised[2]);
    PyGILState_Release(gil);
    return !stops;
}

bool raise_what_was_heard(struct listener *listener)
{
    if (listener->raised[0])
        PyErr_Restore(listener->raised[0], listener->raised[1], listener->raised[2]);
    return listener->raised[0];
}

PyObject *native_interruptibly(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct listener listener = {.is_over = Py_None};
    PyObject *work;

    if (!PyArg_ParseTuple(arguments, "O|O", &work, &listener.is_over))
        return NULL;

    PyObject *result = PyObject_CallFunction(work, "KK", (unsigned long long)listen_for_stop,
                                             (unsigned long long)&listener);
    if (raise_what_was_heard(&listener))
        Py_CLEAR(result);
    return result;
}

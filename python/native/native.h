/* dougong._native: what ctypes is too slow for. python/dougong/_native.pyi documents its functions.
 * It keeps to Python's stable ABI and to numpy's array interface, so one build serves all versions.
 *
 * As everywhere in Python's API, NULL or false comes with an exception. */
#ifndef DG_PYTHON_NATIVE_H
#define DG_PYTHON_NATIVE_H

#include <pyconfig.h>
#ifndef Py_GIL_DISABLED /* which has no stable ABI */
#define Py_LIMITED_API 0x030A0000
#endif
#include <Python.h>

#include "dougong/dougong.h"

/* Raises the dougong.Error for it. */
void raise_failure(const dg_error *err);

/* ---- arrays.c ---- */

/* From the bytes of a dg_array. */
bool read_record(PyObject *record, dg_array *array);
/* Imports numpy, unless that has been done. The two functions below need it. */
bool load_numpy(void);
/* Fills in the shape and the data of `array`, if `value` is a numpy array of exactly this dtype
 * that the library can use where it lies. Raises nothing. */
bool borrow_plain_array(PyObject *value, PyObject *dtype, dg_array *array);
/* A numpy array that takes over the data, even if this fails. */
PyObject *adopt_array(const dg_array *array, PyObject *dtype);

PyObject *native_address_of(PyObject *module, PyObject *array);
PyObject *native_allocate(PyObject *module, PyObject *arguments);
PyObject *native_adopt(PyObject *module, PyObject *arguments);

/* ---- signals.c ---- */

/* The context of listen_for_stop. */
struct listener {
    PyObject *is_over;   /* a function, or None */
    PyObject *raised[3]; /* an exception's type, value and traceback */
};

/* A dg_progress_fn for a thread that has released the GIL. */
bool listen_for_stop(const dg_progress *progress);
/* Raises what a signal handler has raised meanwhile, if any. */
bool raise_what_was_heard(struct listener *listener);

PyObject *native_interruptibly(PyObject *module, PyObject *arguments);

/* ---- run.c ---- */

PyObject *native_run(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

#endif

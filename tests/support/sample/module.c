/* An extension module around kernel.c. NAME is its name. */
#define Py_LIMITED_API 0x03090000
#include <Python.h>

#define JOIN(a, b) a##b
#define INIT(name) JOIN(PyInit_, name)

const char *level(void);
double total(int width);

static PyObject *py_level(PyObject *self, PyObject *unused) { return PyUnicode_FromString(level()); }
static PyObject *py_total(PyObject *self, PyObject *width) {
    return PyFloat_FromDouble(total((int)PyLong_AsLong(width)));
}

static PyMethodDef methods[] = {{"level", py_level, METH_NOARGS}, {"total", py_total, METH_O}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "sample", NULL, 0, methods};

PyMODINIT_FUNC INIT(NAME)(void) { return PyModuleDef_Init(&module); }

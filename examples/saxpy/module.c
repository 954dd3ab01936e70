#define PY_SSIZE_T_CLEAN
#include <Python.h>

/* From cpu.c or opencl.c. Returns 0, or an OpenCL error code. */
int saxpy(float a, const float *x, float *y, size_t count, const char *device);

static PyObject *call(PyObject *module, PyObject *args) {
    float a;
    Py_buffer x, y;
    const char *device;
    if (!PyArg_ParseTuple(args, "fy*w*z", &a, &x, &y, &device)) return NULL;
    size_t count = (x.len < y.len ? x.len : y.len) / sizeof(float);
    int error = count ? saxpy(a, x.buf, y.buf, count, device) : 0;
    PyBuffer_Release(&x);
    PyBuffer_Release(&y);
    if (error) return PyErr_Format(PyExc_RuntimeError, "OpenCL error %d", error);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"saxpy", call, METH_VARARGS}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_core", NULL, 0, methods};
PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&module); }

/* wheelset_kernels._cpu: the kernels on flat buffers, and shaped memory for their results.
   The Python side checks types and shapes; this side checks only that no buffer is too short. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>
#if defined(__linux__)
#include <sys/mman.h>
#endif

#include "kernels.h"
#include "simd.h"

enum { MAX_DIMS = 32, CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

/* Memory(shape, format): aligned and uninitialised. Unlike memoryview.cast it can be empty. */
typedef struct {
    PyObject_HEAD
    void *allocation, *data;
    Py_ssize_t size, item_size, shape[MAX_DIMS], strides[MAX_DIMS];
    int dims;
    char format[2];
} Memory;

static bool memory_set_shape(Memory *self, PyObject *shape) {
    if (PyTuple_Size(shape) > MAX_DIMS)
        return PyErr_Format(PyExc_ValueError, "more than %d dimensions", MAX_DIMS);
    self->dims = (int)PyTuple_Size(shape);
    self->size = self->item_size;
    for (int i = self->dims - 1; i >= 0; i--) {
        Py_ssize_t extent = PyLong_AsSsize_t(PyTuple_GetItem(shape, i));
        if (PyErr_Occurred()) return false;
        if (extent < 0 || (extent > 0 && self->size > PY_SSIZE_T_MAX / 2 / extent))
            return PyErr_Format(PyExc_ValueError, "impossible shape %R", shape);
        self->shape[i] = extent;
        self->strides[i] = self->size;
        self->size *= extent;
    }
    return true;
}

static bool memory_allocate(Memory *self) {
    size_t size = (size_t)self->size, align = size < 2 * HUGE_PAGE ? CACHE_LINE : HUGE_PAGE;
    self->allocation = malloc(size + align);
    if (!self->allocation) return PyErr_NoMemory();
    self->data = (char *)self->allocation + align - (uintptr_t)self->allocation % align;
#if defined(MADV_HUGEPAGE)
    /* Faulting in small pages would take longer than the kernel that fills them. */
    if (align == HUGE_PAGE) madvise(self->data, size, MADV_HUGEPAGE);
#endif
    return true;
}

static PyObject *memory_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *shape;
    int format;
    if (!PyArg_ParseTuple(args, "O!C", &PyTuple_Type, &shape, &format)) return NULL;
    Memory *self = (Memory *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->format[0] = format == 'f' ? 'f' : 'b';
    self->item_size = format == 'f' ? 4 : 1;
    if (!memory_set_shape(self, shape) || !memory_allocate(self)) Py_CLEAR(self);
    return (PyObject *)self;
}

static void memory_free(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    free(((Memory *)self)->allocation);
    PyObject_Free(self);
    Py_DECREF(type);
}

static int memory_export(PyObject *object, Py_buffer *view, int flags) {
    Memory *self = (Memory *)object;
    if (PyBuffer_FillInfo(view, object, self->data, self->size, 0, flags) < 0) return -1;
    if (flags & PyBUF_ND) {
        view->itemsize = self->item_size;
        view->ndim = self->dims;
        view->shape = self->shape;
        if (view->strides) view->strides = self->strides;
        if (view->format) view->format = self->format;
    }
    return 0;
}

static PyType_Slot memory_slots[] = {
    {Py_tp_new, memory_new}, {Py_tp_dealloc, memory_free}, {Py_bf_getbuffer, memory_export}, {0}};
static PyType_Spec memory_spec = {"wheelset_kernels._cpu.Memory", sizeof(Memory), 0,
                                  Py_TPFLAGS_DEFAULT, memory_slots};

/* Whether a buffer holds a * b * c items, with no product that could overflow. */
static bool holds(const Py_buffer *buffer, i64 item_size, i64 a, i64 b, i64 c) {
    return a > 0 && b > 0 && c >= 0 && buffer->len / item_size / a / b >= c;
}

static PyObject *conclude(Py_buffer *buffers, int count, bool fits, bool had_memory) {
    for (int i = 0; i < count; i++) PyBuffer_Release(&buffers[i]);
    if (!fits) return PyErr_Format(PyExc_ValueError, "a buffer does not fit its shape");
    if (!had_memory) return PyErr_NoMemory();
    return Py_BuildValue("");
}

#define WITHOUT_GIL(call) do { Py_BEGIN_ALLOW_THREADS call; Py_END_ALLOW_THREADS } while (0)

static PyObject *py_group_norm(PyObject *module, PyObject *args) {
    Py_buffer b[4];
    long long batch, groups, channels, pixels;
    double eps;
    if (!PyArg_ParseTuple(args, "w*y*y*y*LLLLd", b, b + 1, b + 2, b + 3, &batch, &groups, &channels,
                          &pixels, &eps))
        return NULL;
    bool fits = holds(b + 2, 4, groups, channels, 1) && b[3].len == b[2].len &&
                holds(b + 1, 4, batch, pixels, groups * channels) && b[0].len == b[1].len;
    if (fits)
        WITHOUT_GIL(group_norm(b[0].buf, b[1].buf, b[2].buf, b[3].buf, batch, groups, channels,
                               pixels, eps));
    return conclude(b, 4, fits, true);
}

static PyObject *py_transpose_copy(PyObject *module, PyObject *args) {
    Py_buffer b[2];
    long long batch, rows, cols;
    if (!PyArg_ParseTuple(args, "w*y*LLL", b, b + 1, &batch, &rows, &cols)) return NULL;
    bool fits = holds(b + 1, 4, batch, rows, cols) && b[0].len == b[1].len;
    if (fits) WITHOUT_GIL(transpose_copy(b[0].buf, b[1].buf, batch, rows, cols));
    return conclude(b, 2, fits, true);
}

static PyObject *py_quantize(PyObject *module, PyObject *args) {
    Py_buffer b[3];
    long long rows, depth;
    if (!PyArg_ParseTuple(args, "w*w*y*LL", b, b + 1, b + 2, &rows, &depth)) return NULL;
    bool fits = holds(b, 1, 1, rows, depth) && holds(b + 1, 4, 1, 1, rows) &&
                holds(b + 2, 4, 1, rows, depth);
    if (fits) WITHOUT_GIL(quantize(b[0].buf, b[1].buf, b[2].buf, rows, depth));
    return conclude(b, 3, fits, true);
}

static PyObject *py_linear_i8(PyObject *module, PyObject *args) {
    Py_buffer b[7] = {{0}};
    long long rows, cols, depth, parts;
    bool gated = PyTuple_Size(args) > 9, had_memory = true;
    if (!(gated ? PyArg_ParseTuple(args, "w*y*y*y*y*y*y*LLLL", b, b + 1, b + 2, b + 3, b + 4, b + 5,
                                   b + 6, &rows, &cols, &depth, &parts)
                : PyArg_ParseTuple(args, "w*y*y*y*y*LLLL", b, b + 1, b + 2, b + 3, b + 4, &rows,
                                   &cols, &depth, &parts)))
        return NULL;
    bool fits = holds(b, 4, 1, rows, cols) && holds(b + 1, 4, 1, rows, depth) && parts <= 2 &&
                holds(b + 2, 1, parts, cols, depth) && holds(b + 3, 4, 1, parts, cols) &&
                b[4].len == b[3].len &&
                (!gated || (holds(b + 5, 4, 1, 1, cols) && b[6].len == b[0].len));
    if (fits)
        WITHOUT_GIL(had_memory = linear_i8(b[0].buf, b[1].buf, b[2].buf, b[3].buf, b[4].buf,
                                           b[5].buf, b[6].buf, rows, cols, depth, parts));
    return conclude(b, gated ? 7 : 5, fits, had_memory);
}

static PyObject *py_set_threads(PyObject *module, PyObject *args) {
    int count;
    if (!PyArg_ParseTuple(args, "i", &count)) return NULL;
    set_thread_count(count);
    return Py_BuildValue("");
}

static int fill_module(PyObject *module) {
    PyObject *type = PyType_FromSpec(&memory_spec);
    if (!type) return -1;
    int status = PyObject_SetAttrString(module, "Memory", type);
    Py_DECREF(type);
    return status < 0 ? -1 : PyModule_AddStringConstant(module, "INSTRUCTION_SET", INSTRUCTION_SET);
}

static PyMethodDef functions[] = {
    {"group_norm", py_group_norm, METH_VARARGS},
    {"transpose_copy", py_transpose_copy, METH_VARARGS},
    {"quantize", py_quantize, METH_VARARGS},
    {"linear_i8", py_linear_i8, METH_VARARGS},
    {"set_threads", py_set_threads, METH_VARARGS},
    {0},
};

static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, fill_module},
#if defined(Py_GIL_DISABLED)
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_cpu", NULL, 0, functions, slots};

PyMODINIT_FUNC PyInit__cpu(void) { return PyModuleDef_Init(&definition); }

// It includes few of torch's headers, since they are slow to compile.
#include <Python.h>
#include <ATen/core/Tensor.h>
#include <torch/library.h>
#include <torch/version.h>

static at::Tensor twice(const at::Tensor &x) { return x.add(x); }
static int64_t built_for() { return TORCH_VERSION_MINOR; }

TORCH_LIBRARY(tx, library) { library.def("twice", &twice).def("built_for", &built_for); }

static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1};
PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&module); }

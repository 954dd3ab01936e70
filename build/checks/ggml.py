"""The check and benchmark of the `ggml` preset, through ggml's C API. Added by wheelset.

It computes on every GPU that the chosen backend gives ggml, or else on the CPU. The shapes are
ragged, because kernels go wrong at their edges. It needs only the standard library of Python 3.9.

SPDX-License-Identifier: MIT
"""

import array
import atexit
import ctypes
import functools
import importlib.util
import math
import os
from ctypes import c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

PACKAGE, LOADER, LIBRARIES = "", "", []

TYPES = {"f32": 0, "f16": 1, "bf16": 30, "q4_0": 2, "q8_0": 8, "q4_K": 12, "q6_K": 14}
# Rows of weights, columns of inputs, and blocks of depth. CPUs repack only whole tiles of rows.
PRODUCTS = ((13, 1, 1), (7, 5, 3), (32, 19, 1))
GROUP_NORMS = ((10, 10, 6), (5, 5, 4), (1, 1, 2))


class Parameters(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


class TensorHead(ctypes.Structure):
    _fields_ = (("type", c_int), ("buffer", c_void_p))


P = c_void_p
SIGNATURES = {
    "init": (P, Parameters),
    "new_tensor_3d": (P, P, c_int, c_int64, c_int64, c_int64),
    "nbytes": (c_size_t, P),
    "quantize_chunk": (c_size_t, c_int, P, P, c_int64, c_int64, c_int64, P),
    "mul_mat": (P, P, P, P),
    "group_norm": (P, P, P, c_int, c_float),
    "rms_norm": (P, P, P, c_float),
    **dict.fromkeys(("soft_max", "transpose", "cont"), (P, P, P)),
    "new_graph": (P, P),
    "build_forward_expand": (None, P, P),
    "backend_dev_count": (c_size_t,),
    "backend_dev_get": (P, c_size_t),
    "backend_dev_name": (c_char_p, P),
    "backend_dev_init": (P, P, P),
    "backend_dev_supports_op": (c_bool, P, P),
    **dict.fromkeys(("backend_dev_backend_reg", "backend_dev_buffer_type"), (P, P)),
    "backend_reg_get_proc_address": (P, P, c_char_p),
    "backend_buft_alloc_buffer": (P, P, c_size_t),
    "backend_alloc_ctx_tensors_from_buft": (P, P, P),
    "backend_buffer_free": (None, P),
    **dict.fromkeys(("backend_tensor_set", "backend_tensor_get"), (None, P, P, c_size_t, c_size_t)),
    "backend_graph_compute": (c_int, P, P),
    "backend_cpu_set_n_threads": (None, P, c_int),
}


class Ggml:
    """The package's own copy of ggml, as the loader chose it."""

    def __init__(self):
        package = importlib.import_module(PACKAGE)
        if importlib.util.find_spec(LOADER):
            active = importlib.import_module(f"{LOADER}.active")
            self.gpu, locate = active.gpu_choice["chosen"], active.overlay.prepare
            devices = active.gpu_choice.get("devices", ())
            if devices and devices[0]["kind"] == "cpu":  # ggml skips a software driver unless told
                os.environ.setdefault("GGML_VK_VISIBLE_DEVICES", str(devices[0]["index"]))
        else:  # the ordinary wheel
            site = Path(package.__file__).parents[PACKAGE.count(".") + hasattr(package, "__path__")]
            self.gpu, locate = None, lambda name: str(site / name)
        libraries = [ctypes.CDLL(locate(name)) for name in LIBRARIES]
        for name, (result, *arguments) in SIGNATURES.items():
            library = next(each for each in libraries if hasattr(each, f"ggml_{name}"))
            setattr(self, name, ctypes.CFUNCTYPE(result, *arguments)((f"ggml_{name}", library)))


class Device:
    def __init__(self, ggml, handle):
        self.ggml, self.handle = ggml, handle
        self.backend = ggml.backend_dev_init(handle, None)
        self.usual = ggml.backend_dev_buffer_type(handle)
        self.layouts = []
        if ggml.backend_dev_name(handle) == b"CPU":
            ggml.backend_cpu_set_n_threads(self.backend, 1)
            # Models keep their weights in these, and only then do AMX and the tiled kernels run.
            registry = ggml.backend_dev_backend_reg(handle)
            name = b"ggml_backend_dev_get_extra_bufts"
            if address := ggml.backend_reg_get_proc_address(registry, name):
                listed = ctypes.CFUNCTYPE(ctypes.POINTER(P), P)(address)(handle)
                while listed and listed[len(self.layouts)]:
                    self.layouts.append(listed[len(self.layouts)])

    def product(self, kind, rows, columns, depth):
        ggml, own, context = self.ggml, self._context(), self._context()
        weights = ggml.new_tensor_3d(own, TYPES[kind], depth, rows, 1)
        inputs = ggml.new_tensor_3d(context, TYPES["f32"], depth, columns, 1)
        result = ggml.mul_mat(context, weights, inputs)
        head, layout = TensorHead.from_address(weights), self.usual
        for candidate in reversed(self.layouts):
            head.buffer = ggml.backend_buft_alloc_buffer(candidate, 0)
            layout = candidate if ggml.backend_dev_supports_op(self.handle, result) else layout
        head.buffer = None
        if not ggml.backend_dev_supports_op(self.handle, result):
            return None
        self._allocate(own, layout)
        packed = ctypes.create_string_buffer(ggml.nbytes(weights))
        ggml.quantize_chunk(TYPES[kind], values(rows * depth, 0.37), packed, 0, rows, depth, None)
        ggml.backend_tensor_set(weights, packed, 0, len(packed))
        return self._graph(context, inputs, result)

    def unary(self, shape, operation):
        context = self._context()
        inputs = self.ggml.new_tensor_3d(context, TYPES["f32"], *shape)
        result = operation(context, inputs)
        supported = self.ggml.backend_dev_supports_op(self.handle, result)
        return self._graph(context, inputs, result) if supported else None

    def _context(self):
        return self.ggml.init(Parameters(1 << 18, None, True))

    def _allocate(self, context, layout):
        buffer = self.ggml.backend_alloc_ctx_tensors_from_buft(context, layout)
        if not buffer:
            raise MemoryError("ggml could not allocate its tensors")
        # From macOS 15, ggml's Metal backend aborts at exit if any buffer is left.
        atexit.register(self.ggml.backend_buffer_free, buffer)

    def _graph(self, context, inputs, result):
        """A function that computes, and one that reads the result."""
        ggml, graph = self.ggml, self.ggml.new_graph(context)
        ggml.build_forward_expand(graph, result)
        self._allocate(context, self.usual)
        size = ggml.nbytes(inputs)
        ggml.backend_tensor_set(inputs, values(size // 4, 0.38), 0, size)

        def compute():
            if status := ggml.backend_graph_compute(self.backend, graph):
                raise RuntimeError(f"ggml_backend_graph_compute returned {status}")

        def read():
            out = (c_float * (ggml.nbytes(result) // 4))()
            ggml.backend_tensor_get(result, out, 0, ctypes.sizeof(out))
            return list(out)

        return compute, read


@functools.cache
def values(count, step):
    """The same on every machine. They are mostly positive, so that sums do not cancel."""
    period = array.array("f", (0.5 + math.sin(step * n * n) for n in range(min(count, 1021))))
    return (period * (count // len(period) + 1))[:count].tobytes()


@functools.cache
def devices():
    """The devices to compute on, and last the CPU."""
    ggml = Ggml()
    handles = [ggml.backend_dev_get(index) for index in range(ggml.backend_dev_count())]
    named = {ggml.backend_dev_name(handle): handle for handle in handles}
    gpus = [handle for name, handle in named.items() if name not in (b"CPU", b"BLAS")]
    if ggml.gpu and not gpus:
        raise RuntimeError(f"{ggml.gpu} was chosen, but ggml found no device for it")
    return [Device(ggml, handle) for handle in [*(gpus if ggml.gpu else ()), named[b"CPU"]]]


def cases(ggml):
    """Each name, with what makes its computation on a device."""
    for kind in TYPES:
        for rows, columns, blocks in PRODUCTS:
            depth = blocks * {"q4_K": 256, "q6_K": 256, "q4_0": 96, "q8_0": 96}.get(kind, 98)
            shape = (kind, rows, columns, depth)
            yield "product {} {}x{}x{}".format(*shape), lambda d, s=shape: d.product(*s)
    operations = {
        "rms_norm": lambda c, x: ggml.rms_norm(c, x, 1e-5),
        "soft_max": ggml.soft_max,
        "transpose": lambda c, x: ggml.cont(c, ggml.transpose(c, x)),
    }
    for name, operation in operations.items():
        yield f"f32 {name}", lambda d, o=operation: d.unary((97, 13, 1), o)
    for shape in GROUP_NORMS:
        name = "f32 group_norm {}x{}x{}".format(*shape)
        yield name, lambda d, s=shape: d.unary(s, lambda c, x: ggml.group_norm(c, x, 2, 1e-5))


def check():
    *gpus, cpu = devices()
    results, on_gpu = {}, set()
    for name, make in cases(cpu.ggml):
        for device in reversed(gpus or [cpu]):
            own = make(device)
            compute, read = own or make(cpu)  # as ggml's scheduler would
            on_gpu.update([name] if own else [])
            compute()
            numbers, other = read(), results.get(name)
            if other and math.dist(numbers, other) > 0.05 * math.hypot(*other):
                raise RuntimeError(f"the GPUs disagree on {name}")
            results[name] = numbers
    if gpus:
        check.note = f"{len(on_gpu)} of {len(results)} cases ran on the device"
        if not on_gpu:
            raise RuntimeError("ggml supports none of the check's operations on this device")
    return results


def benchmark():
    device = devices()[0]
    work = {
        f"{kind} {stage}": device.product(kind, 512, columns, 1024)
        for kind in ("f16", "bf16", "q4_0", "q8_0", "q4_K")
        for stage, columns in (("prompt", 64), ("token", 1))
    }
    return {name: each[0] for name, each in work.items() if each}

"""Matrix products on ggml's best backend: a GPU if this build has one, otherwise the CPU."""

import array
import ctypes
import math

import ggml

TYPES = {"f32": ggml.GGML_TYPE_F32, "f16": ggml.GGML_TYPE_F16, "q8_0": ggml.GGML_TYPE_Q8_0}
BACKEND = ggml.ggml_backend_init_best()


def values(count, step):
    return array.array("f", (math.sin(step * index) for index in range(count)))


def product(kind, rows, columns, depth):
    """Return a function that multiplies two fixed matrices, and one that reads the result."""
    context = ggml.ggml_init(ggml.ggml_init_params(mem_size=1 << 20, no_alloc=True))
    weights = ggml.ggml_new_tensor_2d(context, kind, depth, rows)
    inputs = ggml.ggml_new_tensor_2d(context, ggml.GGML_TYPE_F32, depth, columns)
    result = ggml.ggml_mul_mat(context, weights, inputs)
    graph = ggml.ggml_new_graph(context)
    ggml.ggml_build_forward_expand(graph, result)
    ggml.ggml_backend_alloc_ctx_tensors(context, BACKEND)

    packed = ctypes.create_string_buffer(ggml.ggml_nbytes(weights))
    plain = (ctypes.c_float * (rows * depth)).from_buffer(values(rows * depth, 0.37))
    ggml.ggml_quantize_chunk(kind, plain, packed, 0, rows, depth, None)
    ggml.ggml_backend_tensor_set(weights, packed, 0, len(packed))
    data = values(columns * depth, 0.38).tobytes()
    ggml.ggml_backend_tensor_set(inputs, data, 0, len(data))

    def read():
        out = (ctypes.c_float * (rows * columns))()
        ggml.ggml_backend_tensor_get(result, out, 0, ctypes.sizeof(out))
        return list(out)

    return lambda: ggml.ggml_backend_graph_compute(BACKEND, graph), read


def check():
    if ggml.ggml_backend_is_cpu(BACKEND):
        ggml.ggml_backend_cpu_set_n_threads(BACKEND, 1)
    results = {}
    for name, kind in TYPES.items():
        compute, read = product(kind, 13, 5, 96)
        compute()
        results[name] = read()
    exact = sum(a * b for a, b in zip(values(96, 0.37), values(96, 0.38), strict=True))
    if not math.isclose(results["f32"][0], exact, rel_tol=1e-2):
        raise AssertionError(f"the product is {results['f32'][0]}, not {exact}")
    return results


def benchmark():
    return {name: product(kind, 256, 256, 512)[0] for name, kind in TYPES.items()}

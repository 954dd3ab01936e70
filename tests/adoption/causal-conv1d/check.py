import torch
from causal_conv1d.causal_conv1d_interface import causal_conv1d_fn, causal_conv1d_ref


def inputs(dim, length, width):
    generator = torch.Generator().manual_seed(0)
    shapes = (2, dim, length), (dim, width), (dim,)
    return [torch.randn(shape, generator=generator).cuda().requires_grad_() for shape in shapes]


def check():
    results = {}
    for shape in ((8, 1, 2), (40, 97, 3), (64, 1031, 4)):
        given = inputs(*shape)
        outputs = (f(*given, activation="silu") for f in (causal_conv1d_fn, causal_conv1d_ref))
        ours, theirs = ([out, *torch.autograd.grad(out.sum(), given)] for out in outputs)
        torch.testing.assert_close(ours, theirs, rtol=1e-2, atol=1e-2)  # cuDNN may use TF32
        results[str(shape)] = ours[0].flatten()[:97]
    return results


def benchmark():
    given = inputs(4096, 2048, 4)
    return {"forward": lambda: (causal_conv1d_fn(*given), torch.cuda.synchronize())}

import torch

from . import _C  # noqa: F401

twice, built_for = torch.ops.tx.twice, torch.ops.tx.built_for

import torch
import tx


def check():
    return {"twice": tx.twice(torch.arange(5.0))}

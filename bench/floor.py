"""An estimate of the least time that an H100 could take over a training step: python -m bench.floor

It counts a step on meta tensors, in bf16. Every tensor that a launch is given counts once, as if nothing
stayed in cache from one launch to the next, and only matrix products count as operations.
"""

import json
import os
from collections import defaultdict
from contextlib import ExitStack
from importlib import import_module
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode, flop_registry

import fastmsf
from fastmsf.diagnostics.op_cases import SHAPES
from fastmsf.models import ARCHITECTURES
from tests.ops.compare import recorded_launches
from tests.ops.meta import ChannelsLast, on_meta

from .report import FLOOR, floor_table

BATCH = 256
BYTES_A_SECOND, OPERATIONS_A_SECOND = 3.0e12, 790e12


def size(values):
    tensors = {id(value): value for value in tree_leaves(values) if isinstance(value, torch.Tensor)}
    return sum(tensor.nbytes for tensor in tensors.values())


def reference_operations(op, args):
    """The matrix products that the op's equation needs, both ways."""
    if op.name in ("ctc_loss", "norm_act", "offset_sample"):
        return 0
    args = [arg.detach().requires_grad_(arg.requires_grad) if torch.is_tensor(arg) else arg for arg in args]
    with FlopCounterMode(display=False) as counter:
        op.reference(*args).sum().backward()
    return counter.get_total_flops()


def fused_attention(queries, keys, values, mask, is_causal):
    """What a GPU runs; meta tensors would take the unfused form."""
    return torch.ops.aten._scaled_dot_product_flash_attention(queries, keys, values, 0.0, is_causal)[0]


def costs(architecture):
    """[launches, bytes, operations] of each part."""
    model = on_meta(ARCHITECTURES[architecture]())
    images = torch.empty(BATCH, model.channels, *model.image_size, device="meta")
    parts, inside, calls = defaultdict(lambda: [0, 0, 0]), [], []

    def watch(name, operator, args, result):
        products = flop_registry.get(operator)
        library = "convolutions" if "convolution" in name else "matrix products" if products else "the rest"
        part = parts[inside[-1] if inside else library]
        part[0] += 1
        part[1] += size([args, result])
        part[2] += products(*args, out_val=result) if products and not inside else 0

    def attributed(op, launcher):
        def run(*args):
            inside.append(op.name)
            if launcher.__name__ == "forward":
                calls.append((op, args[1:]))
            result = launcher(*args)
            inside.pop()
            return result

        return run

    with ExitStack() as stack:
        stack.enter_context(mock.patch("torch.nn.functional.scaled_dot_product_attention", fused_attention))
        for name in SHAPES.keys() - {"attention_gru_greedy"}:
            op = import_module(f"fastmsf.ops.{name}").op
            for side in ("forward", "backward"):
                stack.enter_context(
                    mock.patch.object(op.kernels, side, attributed(op, getattr(op.kernels, side)))
                )
        with fastmsf.use_backend("triton"), ChannelsLast(), recorded_launches(execute=False, watch=watch):
            loss = model(images, model.encode(["word"] * BATCH)).loss
            torch.autograd.grad(loss, list(model.parameters()))
    for op, args in calls:
        parts[op.name][2] += reference_operations(op, args)
    return parts


def figures():
    """For each model and part: launches, and an image's MB, MFLOP and microseconds."""
    return {
        f"{architecture.upper()} base": {
            name: [
                launches, round(moved / 1e6 / BATCH, 3), round(done / 1e6 / BATCH, 1),
                round(max(moved / BYTES_A_SECOND, done / OPERATIONS_A_SECOND) * 1e6 / BATCH, 3),
            ]
            for name, (launches, moved, done) in costs(architecture).items()
        }
        for architecture in ARCHITECTURES
    }  # fmt: skip


if __name__ == "__main__":
    os.environ["TRITON_INTERPRET"] = "1"  # so that launches are planned for an H100
    FLOOR.write_text(json.dumps(figures()) + "\n", encoding="utf-8")
    print(floor_table())

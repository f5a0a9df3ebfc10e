import pytest
import torch

from fastmsf.training.muon import MuonAdamW, orthogonalise


@pytest.mark.parametrize("shape", [(2, 8, 30), (1, 30, 8)])
def test_muon_flattens_singular_values_and_keeps_their_vectors(shape):
    matrices = torch.randn(shape) * 100
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    middle = left.mT @ orthogonalise(matrices, torch.float32) @ right.mT
    diagonal = middle.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(middle, torch.diag_embed(diagonal), atol=1e-4, rtol=0)
    assert ((diagonal > 0.65) & (diagonal < 1.25)).all()


def changes(make, start, gradients):
    """How far the optimiser that `make` builds moves a parameter."""
    parameter = torch.nn.Parameter(start.clone())
    optimizer = make(parameter)
    for gradient in gradients:
        parameter.grad = torch.empty_like(parameter).copy_(gradient.view(start.shape))
        optimizer.step()
    return (parameter - start).detach().flatten(1)


def ours(orthogonal, precision=torch.float32):
    group = {"orthogonal": orthogonal, "weight_decay": 0.1}
    return lambda parameter: MuonAdamW([group | {"params": [parameter]}], precision, lr=0.02)


@pytest.mark.parametrize("shape", [(16, 40), (40, 16), (16, 4, 3, 3)])
def test_the_step_is_that_of_torchs_muon(shape):
    start = torch.randn(shape)
    gradients = torch.randn(4, *start.flatten(1).shape)
    laid_out = start.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else start
    wanted = changes(
        lambda parameter: torch.optim.Muon([parameter], 0.02, 0.1, adjust_lr_fn="match_rms_adamw"),
        start.flatten(1),
        gradients,
    )
    exact, rounded = (
        changes(ours(True, kind), laid_out, gradients) for kind in (torch.float32, torch.bfloat16)
    )
    # torch always iterates in bf16, so it may be as far from the exact step as our own bf16 is.
    rounding = (rounded - exact).norm()
    assert (wanted - exact).norm() < 2 * rounding < 0.05 * exact.norm()


def test_a_replayed_step_is_the_eager_one(request):
    start, gradients = torch.randn(16, 4, 3, 3), torch.randn(3, 16, 36)
    wanted = changes(ours(True), start, gradients)
    captures = request.getfixturevalue("replayed")
    assert torch.equal(changes(ours(True), start, gradients), wanted)
    assert len(captures) == 1


def test_other_groups_take_adamws_step():
    start, gradients = torch.randn(3, 5), torch.randn(4, 3, 5)
    wanted = changes(
        lambda parameter: torch.optim.AdamW([parameter], 0.02, (0.9, 0.99), weight_decay=0.1),
        start,
        gradients,
    )
    torch.testing.assert_close(changes(ours(False), start, gradients), wanted)

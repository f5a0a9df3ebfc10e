import pytest
import torch

from fastmsf.ops.step_products import StepProduct

from .compare import DEVICE, recorded_launches


def leaves(dtype):
    """Small whole numbers, whose sums and products are exact in bfloat16."""
    torch.manual_seed(0)
    shapes = [(2, 3, 2), (2, 2, 2), (2, 1, 2)]
    return [torch.randint(-1, 2, shape).to(DEVICE, dtype).requires_grad_() for shape in shapes]


def recurrence(state, matrices, offset, deferred=True, steps=3):
    product = StepProduct(matrices, deferred)
    for _ in range(steps):
        state = product(state, offset)
    return state.sum()


@pytest.mark.parametrize("deferred", [True, False])
def test_first_and_second_derivatives_are_autograds_own(deferred):
    results = []
    for inputs in (leaves(torch.bfloat16), leaves(torch.float64)):
        out = recurrence(*inputs, deferred)
        # The first pass leaves factors that nothing sums.
        grads = [*torch.autograd.grad(out, inputs[0], retain_graph=True)]
        grads += torch.autograd.grad(out, inputs, retain_graph=True)
        grads += torch.autograd.grad(out, inputs[0], retain_graph=True)
        grads += torch.autograd.grad(out, inputs, create_graph=True)
        grads += torch.autograd.grad(sum(grad.sum() for grad in grads[-3:]), inputs)
        results.append([grad.double() for grad in grads])
    assert all(grad.any() for grad in results[1])
    assert all(map(torch.equal, *results))


def test_one_product_gives_the_gradient_of_the_matrices():
    out = recurrence(*leaves(torch.bfloat16), steps=5)
    with recorded_launches() as launches:
        out.backward()
    assert launches.aten.count("bmm") == 5 + 1


def test_small_terms_are_not_lost_over_many_steps():
    matrices = torch.ones(1, 1, 1, dtype=torch.bfloat16, device=DEVICE, requires_grad=True)
    recurrence(torch.ones_like(matrices), matrices, None, steps=320).backward()
    assert matrices.grad.item() == 320  # adding ones in bfloat16 stops at 256

import pytest
import torch
import torch.nn.functional as F

import fastmsf
from fastmsf.nn.attention_decoder import AttentionDecoder
from fastmsf.ops import attention_gru
from fastmsf.ops.attention_gru import Weights, op

from .compare import DEVICE, recorded_launches, with_gradients
from .contract import both_backends
from .walks import LINE_COLUMNS, WalkContract, crowd_the_card


def function(columns, previous, *weights):
    return attention_gru(columns, previous, Weights(*weights))


def one_step(columns, ids, state, w):
    """One direction's next state and attention."""
    mixed = F.linear(columns, w.key_weight, w.key_bias) + F.linear(state, w.query_weight)[:, None]
    attention = (mixed.tanh() * w.score_weight).sum(2).softmax(1)
    both = torch.cat([(attention[..., None] * columns).sum(1), w.embedding[ids]], 1)
    input_weight = torch.cat([w.context_weight, w.symbol_weight], 1)
    return torch.gru_cell(both, state, input_weight, w.hidden_weight, w.input_bias, w.hidden_bias), attention


def equation(columns, previous, *weights):
    states = []
    for direction, ids in enumerate(previous):
        own, state = Weights(*(weight[direction] for weight in weights)), torch.zeros_like(columns[:, 0])
        for step in ids.T:
            state, _ = one_step(columns, step, state, own)
            states.append(state)
    return torch.stack(states).unflatten(0, (len(previous), -1)).transpose(1, 2)


def sized(directions, batch, steps, columns, width, attention, classes, device="cpu"):
    decoder = AttentionDecoder(classes, width, attention, directions).to(device)
    previous = torch.randint(classes, (directions, batch, steps), device=device)
    weights = [2 * getattr(decoder, name).detach() for name in Weights._fields]
    return [torch.randn(batch, columns, width, device=device), previous, *weights]


def arguments(rng, batch):
    sizes = [rng.randint(3, 9), rng.randint(2, 19), rng.randint(2, 19), rng.randint(1, 9)]
    return sized(2 if batch == 1 else 1, batch, 2, *sizes)


def train(*sizes, autocast=True):
    with torch.autocast("cpu", enabled=autocast):
        columns, *others = sized(*sizes)
        with_gradients(function, [columns.bfloat16() if autocast else columns, *others])


def model_calls():
    train(2, 256, 2, 2, 256, 256, 37)
    train(2, 1, 2, 2, 256, 256, 37)
    train(2, 512, 1, 1, 256, 256, 37)
    train(1, 128, 2, 2, 128, 64, 95)
    train(2, 128, 2, 2, 192, 96, 370)
    train(2, 16, 2, 200, 192, 96, 370)


def widest_calls():
    train(1, 128, 1, 1, 256, 256, 1)
    train(1, 128, 1, 1, 256, 256, 1, autocast=False)


def many_sizes():
    for batch in range(1, 65):
        train(2, batch, 1 + batch * 7 % 201, LINE_COLUMNS[batch % 11], 16, 16, 37)


class TestAttentionGru(WalkContract):
    op = op
    function = staticmethod(function)
    equation = staticmethod(equation)
    arguments = staticmethod(arguments)
    max_launches = 22
    variants_for_many_sizes = 7  # two walks each way, the keys' gradient and a cast each way

    def model_cases(self):
        return [sized(2, 1, 6, 25, 256, 256, 37, DEVICE)]

    @pytest.mark.parametrize("sizes", [(2, 1, 3, 35, 40, 72, 11), (1, 1, 17, 2, 3, 2, 3)])
    def test_many_columns_deep_products_and_many_steps(self, sizes):
        self.check_rounding(sized(*sizes, DEVICE), "triton")

    @pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
    def test_most_rows_a_program(self, monkeypatch, dtype):
        crowd_the_card(monkeypatch)
        self.check_rounding(sized(1, 9, 2, 35, 20, 7, 4, DEVICE), "triton", dtype)

    @pytest.mark.emulated
    @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
    def test_a_line_at_the_widths_of_mini(self, monkeypatch, dtype):
        crowd_the_card(monkeypatch, 2)
        self.check_rounding(sized(1, 3, 2, 70, 192, 96, 370, DEVICE), "triton", dtype)

    def test_a_sharp_peak_keeps_its_gradient_in_half_precision(self):
        columns, previous, *weights = sized(1, 1, 1, 2, 4, 1, 1, DEVICE)
        own = Weights(*weights)
        own.key_weight.zero_()[..., 0], own.key_bias[:], own.score_weight[:] = 1, 0, 8
        columns[..., 0] = torch.tensor([0.5, -0.5])  # the first column gets 0.9994, which rounds to 1
        args = [columns, previous, *weights]
        exact, grad = with_gradients(equation, args)
        with fastmsf.use_backend("triton"), torch.autocast(DEVICE, torch.bfloat16):
            actual, _ = with_gradients(function, args, grad)
        index = 2 + Weights._fields.index("score_weight")
        torch.testing.assert_close(actual[index], exact[index], rtol=0.1, atol=0)

    @both_backends
    def test_sizes_of_one(self, backend):
        args = sized(1, 1, 1, 1, 1, 1, 1, DEVICE)
        wanted, grad = with_gradients(equation, args)
        with fastmsf.use_backend(backend):
            torch.testing.assert_close(with_gradients(function, args, grad)[0], wanted)

    @both_backends
    def test_ids_are_clamped(self, backend):
        columns, _, *weights = sized(2, 1, 2, 3, 4, 4, 5, DEVICE)
        wild = torch.tensor([[[-3, 5]], [[2**40, -1]]], device=DEVICE)
        wanted, grad = with_gradients(equation, [columns, wild.clamp(0, 4), *weights])
        with fastmsf.use_backend(backend):
            torch.testing.assert_close(with_gradients(function, [columns, wild, *weights], grad)[0], wanted)


@pytest.mark.parametrize(("batch", "programs"), [(1, 2), (33, 66), (256, 128), (512, 128)])
def test_large_batches_fill_an_h100(monkeypatch, batch, programs):
    from fastmsf.kernels.attention_gru import plan_decoder

    crowd_the_card(monkeypatch, 132)
    grid, _ = plan_decoder(torch.empty(2, 1024, 256, device=DEVICE), batch)
    assert grid[0] * grid[1] == programs


def test_launches_do_not_grow_with_the_label():
    counts = []
    for steps in (6, 26):
        args = sized(2, 3, steps, 25, 16, 16, 37, DEVICE)
        with fastmsf.use_backend("triton"), recorded_launches(execute=False) as launches:
            with_gradients(function, args)
        counts.append(len(launches))
    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    ("index", "value", "error", "message"),
    [
        (0, torch.zeros(1, 0, 4), ValueError, "columns must have shape"),
        (0, torch.zeros(1, 3, 5), ValueError, "embedding must have shape"),
        (1, torch.zeros(2, 1, 2), TypeError, "previous must be a tensor of integers"),
        (1, torch.zeros(1, 1, 2, dtype=torch.long), ValueError, r"\(2, 1, steps\)"),
        (1, torch.zeros(2, 1, 2, dtype=torch.long, device="meta"), ValueError, "device meta"),
        (5, torch.zeros(2, 4, 4), ValueError, r"query_weight must have shape \(2, 6, 4\)"),
        (11, torch.zeros(12), ValueError, "hidden_bias"),
    ],
)
def test_bad_input_is_named(index, value, error, message):
    args = sized(2, 1, 2, 3, 4, 6, 5)
    args[index] = value
    with pytest.raises(error, match=message):
        function(*args)

import pytest
import torch
from torch import nn

import fastmsf
from fastmsf.nn.bilstm import BiLSTM
from fastmsf.ops import bilstm
from fastmsf.ops.bilstm import in_one_buffer, op

from .compare import DEVICE, assert_accurate, with_gradients
from .contract import both_backends
from .walks import LINE_COLUMNS, WalkContract, crowd_the_card


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    """cuDNN's LSTM, which the reference is on a GPU, takes TF32 by default."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def function(x, *parameters):
    return bilstm(x, parameters)


def one_way(x, weight_ih, weight_hh, bias_ih, bias_hh):
    state = cell = x.new_zeros(len(x), weight_hh.shape[1])
    states = []
    for column in x.unbind(1):
        i, f, g, o = (column @ weight_ih.T + bias_ih + state @ weight_hh.T + bias_hh).chunk(4, 1)
        cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
        state = o.sigmoid() * cell.tanh()
        states.append(state)
    return torch.stack(states, 1)


def equation(x, *parameters):
    return torch.cat([one_way(x, *parameters[:4]), one_way(x.flip(1), *parameters[4:]).flip(1)], 2)


def sized(batch, steps, inputs, hidden, device="cpu"):
    parameters = [2 * parameter.detach().to(device) for parameter in BiLSTM(inputs, hidden).parameters()]
    return [torch.randn(batch, steps, inputs, device=device), *parameters]


def arguments(rng, batch):
    return sized(batch, rng.randint(2, 3), rng.randint(1, 9), rng.randint(2, 19))


def train(batch, steps, inputs, hidden, autocast=True):
    with torch.autocast("cpu", enabled=autocast):
        with_gradients(function, sized(batch, steps, inputs, hidden))


def model_calls():
    train(256, 25, 512, 256)
    train(128, 25, 192, 96)
    train(128, 2, 320, 160)
    train(16, 2, 320, 160)
    with torch.autocast("cpu"):
        function(*sized(1024, 2, 512, 256))


def widest_calls():
    train(64, 1, 1, 256)
    train(64, 1, 1, 256, autocast=False)


def many_sizes():
    for batch in range(1, 65):
        train(batch, [1, *LINE_COLUMNS][batch % 12], 16, 16)


class TestBiLSTM(WalkContract):
    op = op
    function = staticmethod(function)
    equation = staticmethod(equation)
    arguments = staticmethod(arguments)
    max_launches = 10
    variants_for_many_sizes = 6  # two walks and a cast each way

    def model_cases(self):
        return [sized(1, 25, 512, 256, DEVICE)]

    @pytest.mark.parametrize("sizes", [(9, 3, 5, 72), (1, 1, 1, 1)])
    def test_many_programs_deep_products_and_sizes_of_one(self, sizes):
        self.check(sized(*sizes, DEVICE), "triton")

    @pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
    def test_most_rows_a_program(self, monkeypatch, dtype):
        crowd_the_card(monkeypatch)
        self.check_rounding(sized(17, 2, 3, 4, DEVICE), "triton", dtype)

    @pytest.mark.emulated
    @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
    def test_the_width_of_mini(self, monkeypatch, dtype):
        crowd_the_card(monkeypatch, 4)
        self.check_rounding(sized(3, 3, 8, 160, DEVICE), "triton", dtype)


@both_backends
def test_module_is_nn_lstm(backend):
    theirs, ours = nn.LSTM(5, 6, batch_first=True, bidirectional=True), BiLSTM(5, 6)
    ours.load_state_dict(theirs.state_dict())
    assert list(ours.state_dict()) == list(theirs.state_dict())
    x = torch.randn(2, 4, 5)
    with fastmsf.use_backend(backend), torch.no_grad():
        out = ours.to(DEVICE)(x.to(DEVICE)).cpu()
        assert_accurate(out, peer=theirs(x)[0], exact=theirs.double()(x.double())[0])


def test_compiled_reference_trains_on_an_input_without_gradient():
    layer, x = BiLSTM(3, 4), torch.randn(2, 2, 3)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    ours, wanted = (torch.autograd.grad(each(x).sum(), [*layer.parameters()]) for each in (compiled, layer))
    torch.testing.assert_close(ours, wanted)


def test_exports_as_one_node_for_any_batch():
    layer, x = BiLSTM(3, 4), torch.randn(5, 2, 3)
    exported = torch.export.export(layer, (x[:2],), dynamic_shapes=({0: torch.export.Dim("batch")},))
    assert [node.target for node in exported.graph.nodes].count(torch.ops.aten.lstm.input) == 1
    torch.testing.assert_close(exported.module()(x), layer(x))


def test_one_buffer_holds_the_same_values_with_matrices_first():
    parameters = sized(1, 1, 3, 2)[1:]
    copies = in_one_buffer(parameters)
    assert all(map(torch.equal, copies, parameters))
    assert [copy.storage_offset() for copy in copies] == [0, 24, 80, 88, 40, 64, 96, 104]


def test_kernels_refuse_a_state_that_is_too_wide():
    with fastmsf.use_backend("triton"), pytest.raises(ValueError, match="over 256"):
        function(*sized(1, 1, 1, 257, DEVICE))


@pytest.mark.parametrize(
    ("index", "value", "error", "message"),
    [
        (0, torch.zeros(2, 3), ValueError, "x must have shape"),
        (0, torch.zeros(1, 0, 3), ValueError, "x must have shape"),
        (0, torch.zeros(1, 2, 4), ValueError, r"weight_ih_l0 must have shape \(8, 4\)"),
        (0, torch.zeros(1, 2, 3, dtype=torch.long), TypeError, "int64"),
        (8, torch.zeros(7), ValueError, "bias_hh_l0_reverse"),
        (3, torch.zeros(8, device="meta"), ValueError, "device meta"),
        (slice(5, None), [], ValueError, "8 parameters"),
    ],
)
def test_bad_input_is_named(index, value, error, message):
    args = sized(1, 2, 3, 2)
    args[index] = value
    with pytest.raises(error, match=message):
        function(*args)

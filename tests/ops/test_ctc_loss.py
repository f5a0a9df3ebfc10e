from itertools import groupby, product

import pytest
import torch
import torch.nn.functional as F

import fastmsf
from fastmsf.ops import ctc_loss
from fastmsf.ops.ctc_loss import op

from .compare import DEVICE, with_gradients
from .contract import OpContract, both_backends
from .dry_run import compiled_variants
from .walks import LINE_COLUMNS


def equation(logits, targets, lengths):
    columns = torch.full_like(lengths, logits.shape[1])
    log_probs = logits.log_softmax(2).transpose(0, 1)
    return F.ctc_loss(log_probs, targets, columns, lengths, reduction="none", zero_infinity=True)


def sized(batch, columns, classes, steps):
    lengths = torch.randint(1, steps + 1, (batch,))
    return [2 * torch.randn(batch, columns, classes), torch.randint(1, classes, (batch, steps)), lengths]


def arguments(rng, batch):
    return sized(batch, rng.randint(5, 6), rng.randint(2, 7), rng.randint(1, 3))


def on_device(logits, targets, lengths):
    return [
        logits.to(DEVICE, torch.float64),
        *(torch.as_tensor(t, device=DEVICE) for t in (targets, lengths)),
    ]


def model_calls():
    for sizes in [(256, 25, 37, 26), (2, 40, 7000, 26), (1, 800, 370, 201)]:
        logits, targets, lengths = sized(*sizes)
        with_gradients(ctc_loss, [logits.bfloat16(), targets, lengths])
    ones = torch.ones(1, 1, dtype=torch.int32)
    with_gradients(ctc_loss, [torch.zeros(1, 1, 1, dtype=torch.float64), ones, ones[0]])


def many_sizes():
    for batch in range(1, 65):
        with_gradients(ctc_loss, sized(batch, 25, 37, 1 + batch % 40))


def many_widths():
    for columns in LINE_COLUMNS:
        with_gradients(ctc_loss, sized(2, columns, 370, min(columns // 3, 201)))


@pytest.fixture(params=["library", "recurrence", "triton"])
def each_form(request, monkeypatch):
    """The kernels, and both forms of the reference."""
    if request.param == "recurrence":
        monkeypatch.setitem(op.reference.__globals__, "_library_serves", lambda logits: False)
    backend = "triton" if request.param == "triton" else "reference"
    with fastmsf.use_backend(backend):
        yield backend


class TestCtcLoss(OpContract):
    op = op
    function = staticmethod(ctc_loss)
    equation = staticmethod(equation)
    arguments = staticmethod(arguments)
    max_launches = 2

    def test_repeats_empty_words_and_exact_fits(self, each_form):
        targets = [[1, 1, 1, 9], [2, 1, 2, 1], [0, 0, 0, 0], [1, 2, 2, 1]]
        logits, targets, lengths = on_device(torch.randn(4, 5, 3), targets, [3, 4, 0, 4])
        self.check([logits, targets.clamp(max=2), lengths], each_form)
        assert ctc_loss(logits, targets, lengths).gt(0).all()  # what follows a word is not looked at

    def test_many_columns_classes_and_symbols(self, each_form):
        logits, targets, _ = sized(1, 37, 150, 34)
        targets[0, 33] = targets[0, 2]
        self.check(on_device(logits, targets.int(), [34]), each_form)

    def test_a_line_with_more_columns_than_slots(self):
        logits, targets, _ = sized(1, 257, 5, 40)
        self.check(on_device(logits, targets, [39]), "triton")

    @both_backends
    def test_confident_logits(self, backend):
        logits, targets, lengths = self.draw(dtype=torch.float64)
        self.check([300 * logits, targets, lengths], backend)


def test_is_the_sum_over_all_alignments(each_form):
    logits, targets, lengths = on_device(torch.randn(1, 4, 3), [[2, 2]], [2])
    chances = logits[0].softmax(1)
    paths = [
        p for p in product(range(3), repeat=4) if [symbol for symbol, _ in groupby(p) if symbol] == [2, 2]
    ]
    total = sum(chances[range(4), path].prod() for path in paths)
    torch.testing.assert_close(ctc_loss(logits, targets, lengths)[0], -total.log())


def test_impossible_alignments_give_zeros(each_form):
    args = on_device(torch.randn(3, 2, 4), [[1, 1, *[2, 3] * 20], [1, 2, 3] * 14, [1, 2, 3] * 14], [2, 42, 2])
    (losses, grad), _ = with_gradients(ctc_loss, args)
    assert losses.ne(0).tolist() == grad.flatten(1).any(1).tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("symbol", "length"), [(0, 2), (-1, 2), (4, 2), (2**40, 2), (1, -1), (1, 3), (1, 2**32 + 1)]
)
def test_bad_ids_and_lengths_spoil_only_their_sample(each_form, symbol, length):
    args = on_device(torch.randn(2, 3, 4), [[2, symbol], [1, 2]], [length, 2])
    (losses, grad), _ = with_gradients(ctc_loss, args)
    assert losses.isnan().tolist() == [True, False]
    assert grad[1].isfinite().all()


def test_batch_size_and_length_cause_no_recompiles():
    assert len(compiled_variants(__name__, 90, "many_sizes")) == 2


def test_all_widths_of_lines_take_four_variants_each_way():
    assert len(compiled_variants(__name__, 90, "many_widths")) == 8


@pytest.mark.parametrize(
    ("index", "value", "error", "message"),
    [
        (0, torch.zeros(5, 4), ValueError, "logits must have shape"),
        (0, torch.zeros(2, 5, 4, dtype=torch.long), TypeError, "floating point"),
        (1, torch.ones(2, 3), TypeError, "targets must be a tensor of integers"),
        (1, torch.ones(6, dtype=torch.long), ValueError, r"\(2, steps\)"),
        (2, [1, 2], TypeError, "list"),
        (2, torch.ones(3, dtype=torch.long), ValueError, "lengths must have shape"),
        (2, torch.ones(2, dtype=torch.long, device="meta"), ValueError, "device meta"),
    ],
)
def test_bad_input_is_named(index, value, error, message):
    args = sized(2, 5, 4, 3)
    args[index] = value
    with pytest.raises(error, match=message):
        ctc_loss(*args)

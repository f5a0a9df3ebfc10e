import random

import pytest
import torch
import torch.nn.functional as F

import fastmsf
from fastmsf.nn.attention_decoder import AttentionDecoder
from fastmsf.ops import attention_gru_greedy
from fastmsf.ops.attention_gru import Weights, greedy_op
from fastmsf.ops.greedy import Greedy

from . import test_attention_gru as taught
from .compare import DEVICE, assert_accurate, recorded_launches, with_gradients
from .contract import both_backends, restride
from .dry_run import compiled_variants
from .walks import LINE_COLUMNS, crowd_the_card


def function(tensors, steps, allowed=None, details=True):
    columns, *weights, classifier_weight, classifier_bias = tensors
    return attention_gru_greedy(
        columns, Weights(*weights), classifier_weight, classifier_bias, steps, allowed, details
    )


def equation(tensors, steps, allowed=None):
    """One word at a time."""
    columns, *weights, classifier_weight, classifier_bias = tensors
    shape = (len(classifier_bias), len(columns), steps)
    tails = [(), (), columns.shape[2:], columns.shape[1:2]]
    out = Greedy(*(columns.new_zeros(*shape, *tail) for tail in tails))
    for direction in range(shape[0]):
        own = Weights(*(weight[direction] for weight in weights))
        for row, word in enumerate(columns.split(1) if len(columns) else []):
            state, chosen = torch.zeros_like(word[:, 0]), 0
            for step in range(steps):
                state, attention = taught.one_step(word, [chosen], state, own)
                log_probs = F.linear(
                    state[0], classifier_weight[direction], classifier_bias[direction]
                ).log_softmax(0)
                choices = log_probs if allowed is None else log_probs.where(allowed, -torch.inf)
                chosen = int(choices.argmax()) if step < steps - 1 else 0
                for part, value in zip(out, (chosen, log_probs[chosen], state[0], attention[0]), strict=True):
                    part[direction, row, step] = value
                if chosen == 0:
                    break
    return out._replace(ids=out.ids.long())


def sized(directions, batch, columns, width, attention, classes, device=DEVICE):
    first, _, *weights = taught.sized(directions, batch, 1, columns, width, attention, classes, device)
    classifier = torch.randn(directions, classes, width + 1, device=device)
    return [first, *weights, classifier[..., 1:].contiguous(), classifier[..., 0].contiguous() / 4]


def check(backend, tensors, steps, allowed=None):
    with fastmsf.use_backend(backend), recorded_launches() as launches:
        actual = function(tensors, steps, allowed)
    assert bool(launches.kernels) == (backend == "triton")
    exact, peer = (
        equation([t.to(dtype) for t in tensors], steps, allowed) for dtype in (torch.float64, torch.float32)
    )
    assert torch.equal(actual.ids, exact.ids)
    dtypes = (torch.float32, tensors[0].dtype, tensors[0].dtype)
    for name, dtype in zip(Greedy._fields[1:], dtypes, strict=True):
        assert_accurate(getattr(actual, name), getattr(exact, name), getattr(peer, name).to(dtype), name)
    return actual.ids


def read(*sizes, steps=26, allowlist=False, autocast=True, details=True):
    columns, *weights = sized(*sizes, "cpu")
    allowed = torch.ones(sizes[-1], dtype=torch.bool) if allowlist else None
    with torch.autocast("cpu", enabled=autocast):
        function([columns.bfloat16() if autocast else columns, *weights], steps, allowed, details)


def model_calls():
    read(2, 1, 25, 256, 256, 37)
    read(2, 256, 2, 256, 256, 37)
    read(1, 256, 2, 256, 256, 7000, allowlist=True)
    read(1, 256, 2, 128, 64, 95)
    read(2, 512, 2, 192, 96, 370)
    read(2, 1, 25, 192, 96, 370, autocast=False)
    read(2, 128, 25, 192, 96, 370, autocast=False, details=False)


def widest_calls():
    read(1, 64, 1, 256, 256, 600)
    read(1, 64, 1, 256, 256, 600, steps=1, autocast=False)


def many_sizes():
    for batch in range(1, 65):
        read(2, batch, LINE_COLUMNS[batch % 11], 16, 16, 37, steps=1 + batch * 7 % 201)


@both_backends
@pytest.mark.parametrize("seed", range(2))
def test_any_strides_and_mix_of_dtypes(backend, seed):
    rng = random.Random(seed)
    tensors = sized(2 - seed, 1 + seed, 35 if seed else 3, 20, 9, 6)
    check(
        backend,
        [restride(t.to(rng.choice([torch.float32, torch.half, torch.bfloat16])), rng) for t in tensors],
        3,
    )


@pytest.mark.emulated
@both_backends
def test_words_of_one_program_end_at_different_steps(backend, monkeypatch):
    crowd_the_card(monkeypatch)
    # The end symbol watches only the first unit, which the first input fills at each word's own pace.
    tensors = sized(2, 9, 3, 12, 7, 4)
    columns, weights, (classifier_weight, classifier_bias) = tensors[0], Weights(*tensors[1:-2]), tensors[-2:]
    for weight in (weights.context_weight, weights.symbol_weight, weights.hidden_weight):
        weight[:, ::12] = 0
    weights.input_bias[:, ::12], weights.hidden_bias[:, ::12] = torch.tensor([0, 0, 9.0]), 0
    weights.context_weight[:, 12, 0] = 1
    columns[..., 0] = torch.linspace(-1, 3, 9)[:, None]
    classifier_weight[:, 0], classifier_bias[:, 0] = 200 * torch.eye(12)[0], -100
    lengths = (check(backend, tensors, 5) != 0).sum(2)
    assert len(lengths[:, :8].unique()) >= 4


@both_backends
def test_a_line_at_the_widths_of_mini(backend):
    check(backend, sized(1, 1, 280, 192, 96, 370), 2)


@both_backends
def test_a_short_word_does_not_pay_for_the_longest(backend, monkeypatch):
    from fastmsf.kernels.common import INTERPRETED
    from fastmsf.ops.attention_gru import _Cell

    if backend == "triton" and not INTERPRETED:
        pytest.skip("only the interpreter lets a kernel's steps be counted")
    tensors = sized(1, 1, 3, 6, 5, 4, "cpu")
    # Id 0 leads to id 1, and id 1 to the end, through the first unit of the state.
    weights, (classifier_weight, classifier_bias) = Weights(*tensors[1:-2]), tensors[-2:]
    weights.embedding[0, :2, 0], weights.symbol_weight[0, 12, 0] = torch.tensor([-3.0, 3]), 3
    weights.input_bias[0, 6] = -20
    classifier_weight[0, :2, 0], classifier_bias[:] = torch.tensor([99.0, -99]), 0
    owner, name = (greedy_op.kernels, "advance") if backend == "triton" else (_Cell, "step")
    step, calls = getattr(owner, name), []
    monkeypatch.setattr(owner, name, lambda *args: calls.append(1) or step(*args))
    assert check(backend, tensors, 201).flatten().tolist() == [1] + [0] * 200
    assert len(calls) == 2


@both_backends
def test_the_same_choices_without_details(backend):
    tensors = sized(2, 1, 3, 6, 5, 9)
    wanted = equation(tensors, 3)
    with fastmsf.use_backend(backend):
        out = function(tensors, 3, details=False)
    torch.testing.assert_close(out, (*wanted[:2], wanted.states[..., :0], wanted.attention[..., :0]))


@both_backends
def test_large_charset_with_an_allowlist(backend):
    tensors = sized(1, 1, 3, 6, 5, 1300)
    allowed = (torch.rand(1300, 2, device=DEVICE) < 0.02)[:, 0]
    allowed[:600] = False
    ids = check(backend, tensors, 3, allowed)
    assert allowed[ids[..., :2]].all()
    assert not torch.equal(ids, check(backend, tensors, 3))


@both_backends
def test_ties_go_to_the_first_class_and_nothing_allowed_to_the_end(backend):
    tensors = sized(1, 1, 2, 4, 4, 700)
    tensors[-2].zero_()
    tensors[-1].zero_()[0, [650, 9, 7]] = 1
    assert check(backend, tensors, 2).flatten().tolist() == [7, 0]
    assert not check(backend, tensors, 2, torch.zeros(700, dtype=torch.bool, device=DEVICE)).any()


@both_backends
@pytest.mark.parametrize("batch", [0, 1])
def test_empty_batch_and_sizes_of_one(backend, batch):
    tensors = sized(1, batch, 1, 1, 1, 1)
    with fastmsf.use_backend(backend):
        torch.testing.assert_close(function(tensors, 1), equation(tensors, 1))


@both_backends
def test_nan_ends_only_its_own_word_and_shows(backend, monkeypatch):
    crowd_the_card(monkeypatch)
    tensors = sized(1, 2, 3, 6, 5, 9)
    clean = equation(tensors, 3)
    tensors[0][0, 1, 2] = torch.nan
    with fastmsf.use_backend(backend):
        out = function(tensors, 3)
    assert out.log_probs[0, 0, 0].isnan()
    assert not out.ids[0, 0].any()
    torch.testing.assert_close([part[:, 1] for part in out], [part[:, 1] for part in clean])


@both_backends
def test_states_have_a_gradient(backend):
    tensors = sized(1, 2, 3, 6, 5, 4)
    exact, grad = with_gradients(lambda *args: equation(args, 3).states, [t.double() for t in tensors])
    with fastmsf.use_backend(backend):
        actual, _ = with_gradients(lambda *args: function(args, 3).states, tensors, grad)
    torch.testing.assert_close(actual, [each.float() for each in exact])


@pytest.mark.emulated
@both_backends
def test_autocast_keeps_the_dtypes(backend):
    tensors = sized(1, 1, 3, 6, 5, 4)
    with fastmsf.use_backend(backend), torch.autocast(DEVICE, torch.bfloat16):
        out = function(tensors, 1)
    torch.testing.assert_close(out, equation(tensors, 1), rtol=0.05, atol=0.05)


def test_five_launches_and_no_host_sync():
    tensors = sized(2, 3, 25, 16, 16, 37)
    with fastmsf.use_backend("triton"), recorded_launches(execute=False) as launches:
        function(tensors, 26)
    assert launches.kernels == ["copy_many", "attention_gru_greedy"]
    assert launches.aten == ["addmm", "bmm", "baddbmm"]


def test_opcheck():
    columns, *weights = sized(1, 1, 2, 4, 4, 3)
    args = (True, False, columns, None, *weights, 2, True, torch.float32)
    results = torch.library.opcheck(greedy_op.custom_op, args)
    assert set(results.values()) == {"SUCCESS"}


@both_backends
def test_compiles_to_one_graph(backend):
    torch.compiler.reset()
    tensors = [tensor.requires_grad_() for tensor in sized(1, 1, 2, 4, 4, 3)]
    with fastmsf.use_backend(backend):
        compiled = torch.compile(function, fullgraph=True, backend="aot_eager")(tensors, 2)
        torch.testing.assert_close(compiled, function(tensors, 2))


def test_exports_for_any_batch():
    class Reader(AttentionDecoder):
        def forward(self, cells):
            return tuple(self.greedy(cells, 2, None, 1))

    reader, cells = Reader(5, 4, 3, 2), torch.randn(5, 1, 3, 4)
    exported = torch.export.export(reader, (cells[:2],), dynamic_shapes=({0: torch.export.Dim("batch")},))
    torch.testing.assert_close(exported.module()(cells), reader(cells))


@pytest.mark.parametrize(("arch", "calls"), [(90, "model_calls"), (80, "widest_calls"), (86, "widest_calls")])
def test_compiles_for(arch, calls):
    walks = [variant for variant in compiled_variants(__name__, arch, calls) if variant.name != "copy_many"]
    assert walks
    if arch == 90:
        assert all(walk.stack == 0 and walk.load == 16 for walk in walks), walks
        assert sum(walk.matrix == "-" for walk in walks) == 2  # those in float32


def test_batch_size_and_length_cause_no_recompiles():
    assert len(compiled_variants(__name__, 90, "many_sizes")) == 3  # two walks and the cast


@pytest.mark.parametrize(
    ("steps", "allowed", "error", "message"),
    [
        (0, None, ValueError, "steps"),
        (2, torch.ones(5, device=DEVICE), TypeError, "booleans"),
        (2, torch.ones(4, dtype=torch.bool, device=DEVICE), ValueError, r"allowed must have shape \(5\)"),
    ],
)
def test_bad_input_is_named(steps, allowed, error, message):
    with pytest.raises(error, match=message):
        function(sized(1, 1, 2, 4, 4, 5), steps, allowed)

"""One sweep of the shared interface over every architecture."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch

import fastmsf
from fastmsf.models import ARCHITECTURES
from fastmsf.models.transfer import transfer

from ..samples import assert_same_weights, draw_word, random_images, small_model

LABELS = ["hello", "a1", ""]


@pytest.fixture(params=ARCHITECTURES)
def architecture(request):
    return request.param


@pytest.fixture
def model(architecture):
    return small_model(architecture, **{"bidirectional": True} if architecture == "msfarn" else {})


def test_every_parameter_gets_a_gradient_even_from_one_image(model):
    out = model(random_images(model, 1), ["hello"])
    out.loss.backward()
    assert out.logits.shape == (1, 6, 37)
    assert [name for name, weight in model.named_parameters() if weight.grad is None] == []


def test_strings_and_ids_of_either_width_give_one_loss(model):
    images = random_images(model, 3)
    loss = model(images, LABELS).loss
    assert model.encode(LABELS).shape == (3, 9)
    torch.testing.assert_close(model(images, model.encode(LABELS)).loss, loss)
    torch.testing.assert_close(model(images, model.encode(LABELS, trim=True).int()).loss, loss)


@pytest.mark.parametrize("row", [[1, 37, 0], [1, -1, 0], [1, 0, 10**9], [1, 2, 3]])
def test_an_invalid_id_or_a_missing_end_gives_a_nan_loss(model, row):
    with pytest.warns(UserWarning, match="the loss is NaN"):
        assert model(random_images(model, 1), torch.tensor([row])).loss.isnan()


def test_a_start_token_is_named(model):
    with pytest.warns(UserWarning, match="start token"):
        model(random_images(model, 1), torch.tensor([[0, 5, 6, 0]]))


def test_a_spoilt_identity_start_is_named_and_can_be_restored(recwarn):
    model = fastmsf.MSFARN(size="tiny")
    torch.nn.init.kaiming_normal_(model.msfn.head.weight)
    images, mended = random_images(model, 2), copy.deepcopy(model)
    mended.msfn.reset_to_identity()
    mended(images, ["a", "b"])
    assert not mended.offsets(images).any() and not recwarn
    with pytest.warns(UserWarning, match="reset_to_identity"):
        model(images, ["a", "b"])


def test_a_charset_can_be_named_and_a_list_is_never_a_name(architecture, tmp_path):
    assert len(small_model(architecture, "94").charset) == 94
    small_model(architecture, ["9", "4"]).save(tmp_path / "two.safetensors")
    assert transfer(fastmsf.load(tmp_path / "two.safetensors")).model.charset == "94"


def test_it_learns_a_batch_and_then_decodes_it(model):
    labels = ["ab", "cab", "1"]
    images, optimizer = random_images(model, 3), torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(25):
        optimizer.zero_grad()
        model(images, labels).loss.backward()
        optimizer.step()
    assert model.decode(model(images).logits) == labels


def test_a_label_too_long_for_ctc_still_trains_the_decoder(model):
    model(random_images(model, 2), ["aaaaaaaa"] * 2).loss.backward()
    assert not model.head.ctc.weight.grad.any()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())
    assert any(weight.grad.any() for weight in model.head.decoder.parameters())


def test_ctc_sees_a_right_to_left_word_as_it_is_drawn(architecture):
    latin = small_model(architecture, "abc")
    hebrew = small_model(architecture, "\u05d0\u05d1\u05d2")
    hebrew.load_state_dict(latin.state_dict())
    images = random_images(latin, 1)
    latin(images, ["cba"]).loss.backward()
    hebrew(images, [hebrew.charset]).loss.backward()
    torch.testing.assert_close(hebrew.head.ctc.weight.grad, latin.head.ctc.weight.grad)


@pytest.mark.parametrize(
    ("image_size", "channels"), [((8, 8), 1), ((33, 101), 3), ((64, 256), 3), ((100, 32), 1)]
)
def test_any_sensible_image_size(architecture, image_size, channels):
    model = small_model(architecture, image_size=image_size, channels=channels)
    assert model(model.preprocess([draw_word("ab")]), ["ab"]).loss.isfinite()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_stays_close(model, dtype):
    images = random_images(model, 3)
    with torch.autocast("cpu", dtype):
        loss = model(images, LABELS).loss
        assert model(images).logits.shape == (3, 9, 37)
    assert loss.dtype == torch.float32
    torch.testing.assert_close(loss, model(images, LABELS).loss, rtol=0.02, atol=0)


def test_copies_are_equal(model):
    images = random_images(model, 2)
    model.read(images)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_same_weights(twin, model)
        assert twin.read(images) == model.read(images)


def test_a_data_parallel_replica_runs(model):
    """A replica holds its weights as plain attributes."""
    images, replica = random_images(model, 3), copy.deepcopy(model)
    for part in replica.modules():
        vars(part).update(part._parameters)
        part._parameters.clear()
    torch.testing.assert_close(replica(images, LABELS).loss, model(images, LABELS).loss)


def test_a_frozen_part_keeps_its_weights_and_statistics(model):
    backbone = model.parts()["backbone"].requires_grad_(False).eval()
    before = copy.deepcopy(backbone)
    model(random_images(model, 3), LABELS).loss.backward()
    torch.optim.SGD(model.parameters(), 1.0).step()
    assert_same_weights(backbone, before)
    assert all(weight.grad is not None for weight in model.parameters() if weight.requires_grad)


def test_read_leaves_each_mode_and_statistic_as_it_was(model):
    model.parts()["backbone"].eval()
    modes, before = [part.training for part in model.modules()], copy.deepcopy(model)
    model.read([draw_word("ab")])
    with pytest.raises(FileNotFoundError):
        model.read(["absent.png"])
    assert [part.training for part in model.modules()] == modes
    assert_same_weights(model, before)


def test_an_empty_batch(model):
    assert model.read([]) == []
    assert model.eval()(model.preprocess([])).logits.shape == (0, 9, 37)


def test_rows_carry_over_by_symbol(architecture):
    source = small_model(architecture, "abc").eval()
    model, kept, added, fresh = transfer(source, charset="xcb")
    assert (kept, added, fresh) == ("cb", "x", [])
    images = random_images(source, 1)
    torch.testing.assert_close(
        model.eval()(images, ["bc"]).logits[..., [0, 3, 2]], source(images, ["bc"]).logits[..., [0, 2, 3]]
    )


@pytest.mark.parametrize(
    ("images", "labels", "error", "message"),
    [
        (torch.zeros(1, 1, 16, 33), None, ValueError, r"\(batch, 1, 16, 32\)"),
        (torch.zeros(1, 16, 32), None, ValueError, "shape"),
        (torch.zeros(1, 1, 16, 32, dtype=torch.uint8), None, TypeError, "uint8"),
        (torch.zeros(1, 1, 16, 32, device="meta"), None, ValueError, "device meta"),
        ("a.jpg", None, TypeError, "must be a tensor"),
        (torch.zeros(1, 1, 16, 32), ["a", "b"], ValueError, "1 images but 2 labels"),
        (torch.zeros(1, 1, 16, 32), "a", TypeError, "list of strings"),
        (torch.zeros(1, 1, 16, 32), ["a?"], ValueError, r"'\?'"),
        (torch.zeros(1, 1, 16, 32), ["a" * 9], ValueError, "max_length is 8"),
        (torch.zeros(1, 1, 16, 32), torch.zeros(1, 3), TypeError, "integers"),
        (torch.zeros(1, 1, 16, 32), torch.zeros(1, 10).long(), ValueError, "10 wide"),
    ],
)
def test_bad_input_is_named(images, labels, error, message):
    with pytest.raises(error, match=message):
        small_model()(images, labels)


@pytest.mark.parametrize(
    "options",
    [
        {"size": "huge"},
        {"image_size": (32, 10**6)},
        {"image_size": 32},
        {"channels": 2},
        {"max_length": 10**9},
    ],
)
def test_bad_options_are_named(architecture, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        small_model(architecture, **options)


def test_the_back_end_comes_from_the_block_and_then_the_environment(monkeypatch):
    monkeypatch.setenv("FASTMSF_BACKEND", "triton")
    with fastmsf.use_backend("reference"):
        assert fastmsf.ops.current_backend() == "reference"
    assert fastmsf.ops.current_backend() == "triton"
    monkeypatch.setenv("FASTMSF_BACKEND", "cuda")
    with pytest.raises(ValueError, match="FASTMSF_BACKEND"):
        fastmsf.ops.current_backend()


def test_training_needs_no_triton():
    script = """
import sys; sys.modules["triton"] = None
import pytest, torch, fastmsf
from tests.samples import random_images, small_model
for model in small_model("msfarn"), small_model("msrn"):
    model(random_images(model, 2), ["a", "b"]).loss.backward()
    torch.optim.AdamW(model.parameters()).step()
with fastmsf.use_backend("triton"), pytest.raises(ImportError, match="needs the triton package"):
    model(random_images(model, 2))
"""
    subprocess.run([sys.executable, "-c", script], check=True)

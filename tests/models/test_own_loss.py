"""A user's own loss on the logits trains every head."""

import copy

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F

from ..samples import random_images, small_model

LABELS = ["ab", "cab", "1"]


@pytest.fixture
def model():
    return small_model(bidirectional=True, orientation=True)


def own_loss(model, logits, smoothing=0.0):
    ids = model.encode(LABELS, trim=True)
    wanted = ids.masked_fill(F.pad(ids[:, :-1] == 0, (1, 0)), -100)
    return F.cross_entropy(logits.mT, wanted, label_smoothing=smoothing)


def gradient(model, loss):
    return torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(model.parameters()))])


def test_every_decoder_reads_after_training_on_the_logits_alone(model):
    images, optimizer = random_images(model, 3), torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(70):
        optimizer.zero_grad()
        own_loss(model, model(images, LABELS).logits, smoothing=0.1).backward()
        optimizer.step()
    out = model(images, LABELS)
    assert model.decode(out.logits) == model.decode(out.backward_logits) == LABELS
    paths = [path.unique_consecutive() for path in out.ctc_logits.argmax(2)]
    assert [model.tokenizer.decode(path[path > 0].tolist()) for path in paths] == LABELS


@pytest.mark.parametrize("compiled", [False, True])
def test_the_other_heads_keep_their_usual_weight_under_loss_scaling(model, compiled):
    images, ids = random_images(model, 3), model.encode(LABELS, trim=True)
    run = torch.compile(model, backend="aot_eager", fullgraph=True) if compiled else model
    usual = gradient(model, model(images, ids).loss)
    torch.testing.assert_close(gradient(model, run(images, ids).loss), usual, rtol=1e-3, atol=1e-4)
    # The model's own loss gives each of its two decoders half.
    scaled = gradient(model, 1024 * own_loss(model, run(images, ids).logits)) / 2048
    assert F.cosine_similarity(scaled, usual, 0) > 0.98
    assert 0.6 < scaled.norm() / usual.norm() < 1.1


@pytest.mark.parametrize("loss", ["the model's", "own", "without ends"])
def test_a_loss_that_ignores_the_ends_of_words_gets_a_warning(model, recwarn, loss):
    ids = model.encode(LABELS, trim=True)
    out = model(random_images(model, 3), ids)
    without_ends = F.cross_entropy(out.logits.mT, ids, ignore_index=0)
    {"the model's": out.loss, "own": own_loss(model, out.logits), "without ends": without_ends}[
        loss
    ].backward()
    assert any("ignores class 0" in str(each.message) for each in recwarn) == (loss == "without ends")


def test_a_head_that_the_loss_uses_gets_only_that_gradient(model):
    out = model(random_images(model, 3), LABELS)
    (own_loss(model, out.logits) + out.ctc_logits[..., 1].sum()).backward()
    assert model.head.ctc.bias.grad.nonzero().tolist() == [[1]]
    assert model.head.decoder.classifier_bias.grad[1].any()


def test_in_eval_mode_the_gradient_is_that_of_the_loss_alone(model):
    own_loss(model, model.eval()(random_images(model, 3), LABELS).logits).backward()
    assert model.head.ctc.bias.grad is None
    assert not model.head.decoder.classifier_bias.grad[1].any()


def test_it_works_under_ddp(model, tmp_path):
    dist.init_process_group("gloo", init_method=(tmp_path / "ranks").as_uri(), rank=0, world_size=1)
    try:
        before, shared = copy.deepcopy(model), torch.nn.parallel.DistributedDataParallel(model)
        for _ in range(2):  # the second step is the one that refuses unused parameters
            own_loss(model, shared(random_images(model, 3), LABELS).logits).backward()
            torch.optim.SGD(model.parameters(), 0.1).step()
    finally:
        dist.destroy_process_group()
    assert not torch.equal(model.head.orientation.weight, before.head.orientation.weight)

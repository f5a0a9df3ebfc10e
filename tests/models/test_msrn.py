import pytest
import torch

import fastmsf
from fastmsf import MSRN, SelfRelation

from ..samples import random_images, small_model


def relation_layers(model):
    return [module for module in model.modules() if isinstance(module, SelfRelation)]


@pytest.mark.parametrize("mha1", [True, False])
def test_cached_decoding_agrees_with_teacher_forcing(mha1):
    model = small_model("msrn", "abc", mha1=mha1).double().eval()
    decoder = model.head.decoder
    for parameter in decoder.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    cells = 2 * torch.randn(24, 2, 3, 128, dtype=torch.float64)
    with torch.no_grad():
        # Words must end at different steps, so that rows leave the cache while others go on.
        decoder.classifier.bias -= decoder(cells, torch.ones(1, 24, 9, dtype=torch.long)).mean((0, 1, 2))
        greedy = decoder.greedy(cells, 9, None, 1)
        previous = torch.nn.functional.pad(greedy.ids[..., :-1], (1, 0))
        forced = decoder(cells, previous)
    spoken = torch.nn.functional.pad(greedy.ids[..., :-1] != 0, (1, 0), value=True)
    assert len(spoken.sum(2).unique()) > 3
    torch.testing.assert_close(decoder.classify(greedy.states)[spoken], forced[spoken])
    torch.testing.assert_close(greedy.attention.sum(3), spoken.double())


def test_base_has_the_four_shapes_that_the_kernels_are_tuned_for(monkeypatch):
    shapes = []
    monkeypatch.setattr(fastmsf.ops, "self_relation", lambda a, b, v, _: shapes.append(v.shape[1:]) or v)
    with torch.device("meta"):
        cells = MSRN().features(torch.empty(2, 3, 48, 160))
    assert shapes == [(8, 1920, 8), (8, 480, 16), (8, 120, 32), (8, 120, 64)]
    assert cells.shape == (2, 6, 20, 512)


@pytest.mark.parametrize("part", ["msr2", "msr3", "msr4", "msr5", "mha1", "mha2"])
def test_an_ablation_drops_its_own_block_and_nothing_else(part, tmp_path):
    whole, ablated = small_model("msrn"), small_model("msrn", **{part: False})
    missing, unexpected = whole.load_state_dict(ablated.state_dict(), strict=False)
    assert missing
    assert not unexpected
    assert all(
        name.startswith(f"encoder.0.{int(part[3]) - 1}.1.") if "msr" in part else part in name
        for name in missing
    )
    assert ablated(random_images(ablated, 2), ["one", "2"]).loss.isfinite()
    ablated.save(tmp_path / "ablated.safetensors")
    assert fastmsf.load(tmp_path / "ablated.safetensors").config[part] is False


@pytest.mark.parametrize("heads", [1, 4, 8, 16])
def test_every_head_count_of_the_ablation(heads):
    model = small_model("msrn", heads=heads)
    assert [layer.heads for layer in relation_layers(model)] == [heads] * 4
    assert model(random_images(model, 2), ["one", "2"]).loss.isfinite()


def test_the_layer_is_graph_attention_on_a_complete_graph(monkeypatch):
    # torch-geometric 2.8 calls this as it is imported, and torch has removed it.
    monkeypatch.setattr(torch.jit, "script", lambda unchanged: unchanged, raising=False)
    geometric = pytest.importorskip("torch_geometric.nn")
    layer, peer = SelfRelation(12, heads=3).double().eval(), geometric.DenseGATConv(12, 4, 3, bias=False)
    weights = {"att_dst": layer.query_weight.view(1, 1, 3, 4), "att_src": layer.key_weight.view(1, 1, 3, 4)}
    peer.double().load_state_dict(weights | {"lin.weight": layer.embed_weight})
    x = torch.randn(2, 12, 9, 12, dtype=torch.float64)
    related = peer(x.flatten(2).mT, torch.ones(2, 108, 108)).mT.view_as(x)
    torch.testing.assert_close(layer(x), x + layer.project(layer.mix(related)))


@pytest.mark.parametrize("shape", [(2, 8, 1, 1), (1, 8, 3, 70), (0, 8, 2, 2)])
def test_one_layer_takes_any_map(shape):
    x = torch.randn(shape, requires_grad=True)
    out = SelfRelation(8, heads=2, hidden=6)(x)
    out.sum().backward()
    assert out.shape == x.grad.shape == shape


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SelfRelation(12), "heads"),
        (lambda: SelfRelation(8, heads=0), "heads"),
        (lambda: SelfRelation(0), "channels"),
        (lambda: SelfRelation(8, negative_slope=2), "negative_slope"),
        (lambda: SelfRelation(8)(torch.zeros(2, 4, 3, 3)), r"\(batch, 8, height, width\)"),
        (lambda: MSRN(size="tiny", heads=3), "heads"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()

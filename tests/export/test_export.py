import json
import shutil
import subprocess
import sys

import onnx
import onnxruntime
import pytest
import torch

import fastmsf
from fastmsf import export
from fastmsf.engines.transcriber import Transcriber
from fastmsf.export.int8 import quantise
from fastmsf.export.onnx_file import verify

from ..samples import draw_word, random_images, small_model, write_words

LONG = ["Internationalisation", "COUNTERREVOLUTIONARY", "uncharacteristically", "ELECTROENCEPHALOGRAM"]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    assert export.export_onnx(fastmsf.load(), path).difference < 1e-3
    return path


def test_the_bundled_model_as_onnx(exported, tmp_path):
    """One test, so that parallel workers export once."""
    model, graph = fastmsf.load(), onnx.load(exported)
    assert {opset.domain for opset in graph.opset_import} == {""}
    assert fastmsf.__path__[0].encode() not in exported.read_bytes()
    metadata = {entry.key: entry.value for entry in graph.metadata_props}
    assert (metadata["charset"], json.loads(metadata["preprocessing"])["image_size"]) == (
        model.charset,
        [32, 100],
    )

    session = onnxruntime.InferenceSession(exported)
    for words in (["OK"], [*LONG, "a", "Exit", "2049"]):
        images = model.preprocess(map(draw_word, words))
        ids, confidences = map(torch.from_numpy, session.run(None, {"images": images.numpy()}))
        readings = model.read(images)
        assert model.decode(ids) == [reading.text for reading in readings]
        assert confidences.prod(1).tolist() == pytest.approx([each.confidence for each in readings], abs=1e-4)
    assert len(readings[0].text) >= 18

    draw_word("HOTEL").save(tmp_path / "word.jpg")
    script = "import runpy, sys; sys.modules['torch'] = None; runpy.run_path('examples/read_onnx.py')"
    shown = subprocess.check_output(
        [sys.executable, "-c", script, exported, tmp_path / "word.jpg"], text=True
    )
    assert shown.split()[1:] == ["HOTEL", f"{model.read(tmp_path / 'word.jpg')[0].confidence:.3f}"]

    smaller = shutil.copy(exported, tmp_path / "int8.onnx")
    assert quantise(smaller, model, fastmsf.WordDataset(write_words(tmp_path / "words"))) == (8, 100, 100)
    assert smaller.stat().st_size < 0.8 * exported.stat().st_size
    assert (
        onnxruntime.InferenceSession(smaller).get_modelmeta().custom_metadata_map["charset"] == model.charset
    )

    model.head.decoder.classifier_bias.data[:, 0] += 3
    with pytest.raises(ValueError, match="not kept"):
        verify(exported, Transcriber(model))


def test_msrn_as_onnx(tmp_path):
    model = small_model("msrn", image_size=(32, 80), max_length=3)
    assert export.export_onnx(model, tmp_path / "model.onnx", allowlist="abc").difference < 1e-4
    assert model.training


@pytest.mark.parametrize("decoder", ["greedy", "ctc"])
def test_torch_export_takes_any_batch(decoder):
    model = small_model(max_length=3)
    program = export.export_program(model, decoder=decoder).module()
    for count in (1, 7):
        images = random_images(model, count)
        assert model.decode(program(images)[0]) == [each.text for each in model.read(images, decoder=decoder)]


def test_a_model_exports_as_it_is():
    model = small_model(max_length=3).eval()
    images = random_images(model, 2)
    with fastmsf.use_backend("triton"):
        program = torch.export.export(model, (images,))
    assert "fastmsf." not in program.graph_module.code
    torch.testing.assert_close(program.module()(images).logits, model(images).logits)

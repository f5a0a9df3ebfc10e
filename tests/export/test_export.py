import json
import subprocess
import sys

import onnx
import onnxruntime
import pytest
import torch

import fastmsf
from fastmsf import export, pretrained
from fastmsf._plumbing.outputs import check_outputs
from fastmsf.engines.transcriber import Transcriber
from fastmsf.export.onnx_file import Exporter, verify

from ..samples import WORDS, draw_word, random_images, small_model, write_words

LONG = ["Internationalisation", "COUNTERREVOLUTIONARY", "a line of several words, and then a few more"]


def test_the_bundled_model_as_onnx(tmp_path):
    """One test, since an export is slow."""
    model, path = fastmsf.load(), tmp_path / "model.onnx"
    exporter = Exporter(model)
    assert exporter.write_float(path) < 1e-3
    check_outputs("export", [path], overwrite=False)  # it knows its own file
    graph = onnx.load(path)
    onnx.checker.check_model(graph)
    assert {opset.domain for opset in graph.opset_import} == {""}
    assert fastmsf.__path__[0].encode() not in path.read_bytes()
    metadata = {entry.key: entry.value for entry in graph.metadata_props}
    assert metadata["charset"] == model.charset
    assert json.loads(metadata["preprocessing"])["image_size"] == [32, 100]

    pictures = [draw_word(word) for word in [*LONG, "a", *WORDS]]
    pictures += [pictures[-1].rotate(180), pictures[-2].rotate(90, expand=True), pictures[-3].reduce(5)]
    for ours, wanted in zip(fastmsf.Reader(path).read(pictures), model.read(pictures), strict=True):
        assert (ours.text, ours.turned) == (wanted.text, wanted.turned)
        assert ours.confidence == pytest.approx(wanted.confidence, abs=1e-3)

    size, words = path.stat().st_size, fastmsf.WordDataset(write_words(tmp_path / "words"))
    cost = exporter.write_int8(path, [model.preprocessing.resize(each) for each in pictures], words, 8)
    assert cost.samples == 8
    assert cost.int8_accuracy >= cost.float_accuracy - 12.5 >= 60
    assert path.stat().st_size < 0.8 * size

    exporter.write_float(path)
    model.head.decoder.classifier_weight.data /= 2  # the same texts, at other confidences
    with pytest.raises(ValueError, match="not kept"):
        verify(path, Transcriber(model))


def test_a_file_has_the_first_releases_inputs_and_outputs(tmp_path):
    model, path = fastmsf.load(), pretrained.onnx_path("bundled")
    session = onnxruntime.InferenceSession(path)
    assert [each.name for each in (*session.get_inputs(), *session.get_outputs())] == [
        "images",
        "ids",
        "confidences",
    ]
    ids, confidences = session.run(None, {"images": model.preprocess(map(draw_word, WORDS[:3])).numpy()})
    assert ids.shape == confidences.shape == (3, model.max_length + 1)
    assert model.decode(torch.from_numpy(ids)) == WORDS[:3]

    draw_word("HOTEL").save(tmp_path / "word.jpg")
    script = "import runpy, sys; sys.modules['torch'] = None; runpy.run_path('examples/read_onnx.py')"
    shown = subprocess.check_output([sys.executable, "-c", script, path, tmp_path / "word.jpg"], text=True)
    assert shown.split()[1] == "HOTEL"


def test_msrn_as_onnx(tmp_path):
    model = small_model("msrn", image_size=(32, 80), max_length=3)
    assert export.export_onnx(model, tmp_path / "model.onnx", allowlist="abc").difference < 1e-4
    assert model.training
    pictures = [draw_word(word) for word in WORDS[:3]]
    ours, wanted = (
        fastmsf.Reader(tmp_path / "model.onnx").read(pictures),
        model.read(pictures, allowlist="abc"),
    )
    assert [each.text for each in ours] == [each.text for each in wanted]


@pytest.mark.parametrize("decoder", ["greedy", "ctc"])
def test_torch_export_takes_any_batch(decoder):
    model = small_model(max_length=3)
    program = export.export_program(model, decoder=decoder).module()
    for count in (1, 7):
        images = random_images(model, count)
        assert model.decode(program(images)[0]) == [
            each.text for each in model.read(images, decoder=decoder, second_look=False)
        ]


def test_torch_export_takes_any_width():
    export.export_program(small_model(max_length=3, image_size=(32, 100)))  # its sizes must not linger
    model = small_model(max_length=3, any_width=True, image_size=(32, 100)).eval()
    program = export.export_program(model).module()
    for count, width in ((1, 100), (2, 400)):
        images = torch.rand(count, 1, 32, width)
        assert program(images)[0].tolist() == Transcriber(model)(images).ids.tolist()


def test_a_model_exports_as_it_is():
    model = small_model(max_length=3).eval()
    images = random_images(model, 2)
    with fastmsf.use_backend("triton"):
        program = torch.export.export(model, (images,))
    assert "fastmsf." not in program.graph_module.code
    torch.testing.assert_close(program.module()(images).logits, model(images).logits)

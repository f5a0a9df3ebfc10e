import numpy as np
import pytest
import torch
from PIL import Image

import fastmsf
from fastmsf.models.transfer import transfer
from fastmsf.pictures import draw_readings

from ..samples import WORDS, draw_word, random_images, small_model, write_words

PICTURES = [draw_word(word) for word in WORDS]


@pytest.fixture(scope="module")
def model():
    return fastmsf.load()


def texts(readings):
    return [each.text for each in readings]


@pytest.mark.parametrize("decoder", [None, "greedy", "both", "ctc"])
def test_each_decoder_reads_the_same_alone_in_a_batch_and_from_a_snapshot(model, decoder):
    together = model.read(PICTURES, decoder=decoder)
    assert [text.lower() for text in texts(together)] == [word.lower() for word in WORDS]
    reader = fastmsf.Reader(model, decoder=decoder)
    for picture, batched in zip(PICTURES, together, strict=True):
        (alone,) = reader.read(picture)
        assert (alone.text, alone.confidence) == (batched.text, pytest.approx(batched.confidence, abs=1e-4))
        assert len(alone.character_confidences) == len(alone.text)
        assert 0 < alone.confidence <= min(alone.character_confidences) <= 1


def test_confidence_is_the_probability_of_the_word_and_its_end(model):
    (read,) = model.read(PICTURES[0], decoder="greedy", second_look=False)
    log_probs = model(model.preprocess(PICTURES[0]), [read.text]).logits.log_softmax(2)
    wanted = log_probs.gather(2, model.encode([read.text], trim=True)[..., None]).flatten().exp()
    assert [*read.character_confidences, read.confidence] == pytest.approx(
        [*wanted[:-1].tolist(), wanted.prod().item()], abs=1e-5
    )


def test_every_kind_of_picture_reads_alike(model, tmp_path):
    path, array = tmp_path / "word.png", np.array(PICTURES[0])
    PICTURES[0].save(path)
    kinds = [path, str(path), path.read_bytes(), array, torch.tensor(array).permute(2, 0, 1), tmp_path]
    kinds += [model.preprocess(path), model.preprocess(path)[0], array[None], iter([path])]
    wanted = model.read([PICTURES[0]])[0]
    for kind in kinds:
        assert [(each.text, each.confidence) for each in model.read(kind)] == [
            (wanted.text, wanted.confidence)
        ]


def test_a_stream_keeps_order_stays_lazy_and_survives_a_reused_buffer(model, tmp_path):
    write_words(tmp_path)
    frame, drawn = np.zeros((32, 100), np.uint8), []

    def endless():
        while True:
            for index, picture in enumerate(PICTURES):
                drawn.append(index)
                frame[:] = picture.convert("L").resize((100, 32), Image.Resampling.BILINEAR)
                yield frame if index % 3 else tmp_path / f"images/{index}.png"

    stream = fastmsf.Reader(model, batch_size=3, snapshot=False).stream(endless())
    assert texts(next(stream) for _ in range(24)) == texts(model.read(PICTURES)) * 3
    assert len(drawn) <= 24 + 6


def test_an_unreadable_file_raises_or_is_reported_by_name(model, tmp_path):
    write_words(tmp_path)
    (tmp_path / "images/3.png").write_bytes(b"not a picture")
    with pytest.raises(ValueError, match=r"3\.png"):
        model.read(tmp_path)
    errors = []
    readings = model.read(tmp_path, on_error=errors.append)
    assert [each.path[-5] for each in readings] == list("0124567")
    assert [each.index for each in readings] == [0, 1, 2, 4, 5, 6, 7]
    assert [("3.png" in str(error), error.index) for error in errors] == [(True, 3)]


def test_linked_folders_are_read_once(model, tmp_path):
    write_words(tmp_path / "elsewhere", ["HOTEL"])
    (tmp_path / "crops").mkdir()
    (tmp_path / "crops/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "crops/circle").symlink_to(tmp_path / "crops")
    assert texts(model.read(tmp_path / "crops")) == ["HOTEL"]


def test_read_sees_weights_changed_behind_autograds_back():
    model = small_model()
    images = random_images(model, 1)
    before = model.read(images)
    model.head.decoder.classifier_bias.data[:, 0] = 50
    assert texts(before) != texts(model.read(images)) == [""]


def test_a_callers_autocast_changes_nothing(model):
    with torch.autocast("cpu"):
        inside = model.read(PICTURES)
    assert inside == model.read(PICTURES)
    assert texts(fastmsf.Reader(model, autocast=torch.bfloat16).read(PICTURES[:3])) == texts(inside[:3])


@pytest.mark.parametrize("decoder", ["both", "ctc"])
def test_a_forced_guess_shows_in_its_confidence(model, decoder):
    word, number = model.read([PICTURES[0], PICTURES[2]], decoder=decoder, allowlist="0123456789")
    assert set(word.text) <= set("0123456789")
    assert word.confidence < 0.01 < 0.5 < number.confidence
    assert number.text == "2049"


@pytest.mark.parametrize("decoder", ["greedy", "ctc"])
def test_a_word_cut_at_max_length_is_flagged(model, decoder):
    cut, whole = transfer(model, max_length=5).model.read(
        [draw_word("STREETS"), PICTURES[2]], decoder=decoder
    )
    assert (cut.text, cut.truncated, whole.truncated) == ("STREE", True, False)


def test_a_lexicon_picks_its_own_spelling_of_the_likeliest_word(model, tmp_path):
    words = ["motel", "hotel", "Bakers", "Bikers", "2019"]
    (tmp_path / "words.txt").write_text("\ufeff" + "\r\n".join(words) + "\r\n\r\n", encoding="utf-8")
    for lexicon in (words, tmp_path / "words.txt"):
        listed, forced = model.read([PICTURES[0], PICTURES[3]], lexicon=lexicon)
        assert (listed.text, forced.text) == ("hotel", "Bakers")
        assert forced.confidence < 0.2 < listed.confidence
    with pytest.warns(UserWarning, match="東京"):
        assert texts(model.read(PICTURES[0], lexicon=["東京", "a"])) == ["a"]


def test_tall_crops_are_tried_turned(model):
    tall = [PICTURES[0].rotate(angle, expand=True) for angle in (90, 270)] + [draw_word("1")]
    assert [(each.text, each.turned) for each in model.read(tall)] == [
        ("HOTEL", 270),
        ("HOTEL", 90),
        ("1", 0),
    ]
    assert "HOTEL" not in texts(model.read(tall, turn=False))


def test_blank_and_noise_give_no_sure_text(model):
    noise = np.random.default_rng(0).integers(0, 256, (8, 32, 100), np.uint8)
    blank = [np.full((32, 100), level, np.uint8) for level in (0, 128, 255)]
    assert all(not each.text or each.confidence < 0.3 for each in model.read([*noise, *blank]))


def test_graphs_serve_short_batches_by_padding(model, replayed):
    reader = fastmsf.Reader(model, batch_size=6, decoder="ctc", second_look=False)
    for count in (1, 2, 3, 8):
        assert texts(reader.read(PICTURES[:count])) == texts(reader.read(PICTURES))[:count]
    assert len(replayed) == 3  # of 1, 4 and 16


def test_capture_can_be_switched_off(model, replayed):
    assert texts(fastmsf.Reader(model, capture=False).read(PICTURES[0])) == ["HOTEL"]
    assert not replayed


def test_a_lexicon_needs_no_ctc_head():
    model = small_model(ctc_weight=0)
    (reading,) = model.read(PICTURES[0], lexicon=["hotel", "motel"], top=2)
    assert {reading.text, reading.alternatives[0].text} == {"hotel", "motel"}
    assert reading.confidence >= reading.alternatives[0].confidence > 0
    with pytest.raises(ValueError, match="needs a CTC head"):
        model.read(PICTURES[0], pattern="a+")


@pytest.mark.parametrize("architecture", ["msfarn", "msrn"])
def test_drawing_changes_no_result(architecture):
    reader = fastmsf.Reader(small_model(architecture), snapshot=False)
    readings = reader.read(PICTURES[:2])
    assert len(draw_readings(reader, PICTURES[:2], readings).getcolors(10**6)) > 100
    assert reader.read(PICTURES[:2]) == readings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decoder": "beam"}, "beam"),
        ({"decoder": "both"}, "bidirectional"),
        ({"allowlist": "a€"}, "€"),
        ({"allowlist": ""}, "empty"),
        ({"lexicon": []}, "empty"),
        ({"lexicon": ["é"]}, "é"),
        ({"batch_size": 0}, "batch_size"),
        ({"top": 0}, "top"),
        ({"pattern": "a", "lexicon": ["a"]}, "not both"),
        ({"device": "cpu"}, "model.to"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        small_model().read(PICTURES, **options)

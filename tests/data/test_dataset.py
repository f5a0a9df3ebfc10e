import pickle
import subprocess
import sys

import numpy as np
import pytest

from fastmsf.data import WordDataset

from .samples import contents, grey_png, lmdb_records, write_list, write_records


def test_a_tree_is_its_sets_in_order(tmp_path):
    write_records(tmp_path / "real/b", lmdb_records(["c"]))
    write_list(tmp_path / "real/a", ["a", "b"])
    (tmp_path / "real/loop").symlink_to(tmp_path)
    (tmp_path / "other").mkdir()
    (tmp_path / "other/crops.txt").write_text("a.jpg\tA\n")
    dataset = WordDataset(tmp_path)
    assert [(part.name, part.indices) for part in dataset.sets] == [
        ("real/a", range(2)),
        ("real/b", range(2, 3)),
    ]
    assert contents(dataset) == [(0, "a"), (1, "b"), (0, "c")]
    assert dataset.label(np.int64(-1)) == "c"
    assert len(dataset.notes) == 1 and "crops.txt" in dataset.notes[0]
    assert contents(pickle.loads(pickle.dumps(dataset))) == contents(dataset)


def test_sets_of_one_name_are_told_apart(tmp_path):
    dataset = WordDataset([write_list(tmp_path / split / "ic15", [split]) for split in ("train", "test")])
    assert len({part.name for part in dataset.sets}) == 2


def test_images_are_found_under_a_root_or_the_usual_folder(tmp_path, monkeypatch):
    for level, folder in enumerate(["images", "elsewhere"]):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.png").write_bytes(grey_png(level))
    (tmp_path / "labels.json").write_text('{"a.png": "A"}')
    monkeypatch.chdir(tmp_path)
    usual, rooted = WordDataset("."), WordDataset("labels.json", root="elsewhere")
    monkeypatch.chdir("/")
    assert (contents(usual), contents(rooted)) == ([(0, "A")], [(1, "A")])


def test_transform(tmp_path):
    assert WordDataset(write_list(tmp_path, ["a"]), transform=lambda image: image.size)[0] == ((24, 8), "a")


def test_bad_sources(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        WordDataset(tmp_path / "nowhere")
    with pytest.raises(ValueError, match="holds no LMDB"):
        WordDataset(tmp_path)
    write_list(tmp_path, ["a"])
    with pytest.raises(ValueError, match="not a known text encoding"):
        WordDataset(tmp_path, encoding="klingon")
    with pytest.raises(NotADirectoryError, match="image root"):
        WordDataset(tmp_path, root=tmp_path / "nowhere")
    (tmp_path / "labels.csv").write_text("path,label\n")
    with pytest.raises(ValueError, match=r"both gt\.txt and labels\.csv"):
        WordDataset(tmp_path)


def test_files_written_by_other_tools(real_data):
    formats = real_data / "formats"
    names = ("imgs.lmdb", "label.lmdb", "labels.json", "old_label.jsonl", "old_label.txt")
    first, *others = (
        [(image.tobytes(), label) for image, label in WordDataset(formats / "mmocr" / name)] for name in names
    )
    assert len(first) == 10 and all(other == first for other in others)
    assert WordDataset(formats / "bengali")[0][1] == "অঞ্চলভেদে"
    assert {"Genaxis Theatre", '"SCAN"'} < set(WordDataset(formats / "icdar2015").labels())
    assert list(WordDataset(formats / "mjsynth").labels())[::3] == ["Paintbrushes", "A4E"]
    assert WordDataset(formats / "paddleocr/rec_gt_test.txt").label(2) == "154"


def test_the_modules_that_need_torch_load_on_first_use():
    names = (
        "fastmsf.data.augment.augment, fastmsf.data.loading.batch_loader, fastmsf.data.synth.SyntheticWords"
    )
    script = f"import sys, fastmsf; fastmsf.data.WordDataset; assert 'torch' not in sys.modules; {names}"
    subprocess.run([sys.executable, "-c", script], check=True)

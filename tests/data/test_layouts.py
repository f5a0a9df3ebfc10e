"""Where the labels and pictures are: trees, other machines' paths, folders, photos and Parquet."""

import json
import pickle

import pytest
from PIL import Image

from fastmsf.data import WordDataset
from fastmsf.data.loading import batch_loader

from .samples import contents, grey_png, write_list


def write(folder, files):
    """A number becomes a picture of that grey."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(grey_png(content) if isinstance(content, int) else content.encode())
    return folder


def test_every_set_is_used_or_named(tmp_path):
    write_list(tmp_path / "val", ["a"])
    write_list(tmp_path / "val/more/deeper", ["b"])
    write(tmp_path, {"train.txt": "0.png\tc\n", "val/old.csv": "0.png,d\n", "val/charset.txt": "abcd"})
    dataset = WordDataset(tmp_path)
    assert list(dataset.labels()) == ["a"]
    named = [note.split()[2].removeprefix(f"{tmp_path}/") for note in dataset.notes]
    assert sorted(named) == ["train.txt;", "val/more/deeper/gt.txt;", "val/old.csv;"]


def test_the_only_label_file_may_have_any_name(tmp_path):
    write(tmp_path, {"train.txt": "a.png\tA\n", "train/a.png": 1, "README.txt": "See a.png"})
    assert contents(WordDataset(tmp_path)) == [(1, "A")]
    write(tmp_path, {"val.txt": "b.png\tB\n"})
    with pytest.raises(ValueError, match=r"such as .*train\.txt or .*val\.txt"):
        WordDataset(tmp_path)


def test_hugging_face_image_folders(tmp_path):
    write(tmp_path / "test", {"0.png": 1, "metadata.jsonl": '{"file_name": "0.png", "text": "A"}'})
    write(tmp_path / "train", {"0.png": 2, "metadata.csv": "file_name,text\n0.png,B\n"})
    dataset = WordDataset(tmp_path)
    assert ([part.name for part in dataset.sets], contents(dataset)) == (
        ["test", "train"],
        [(1, "A"), (2, "B")],
    )


@pytest.mark.parametrize(
    ("name", "root"),
    [
        ("D:\\ocr\\set\\train\\a.png", None),
        ("/data/upload/3/a.png", "train"),
        ("https://example.org/set/train/a.png", None),
        ("train_data/rec/a.png", "train"),
        ("set/train/a.png", None),
        ("train/a", None),
    ],
)
def test_pictures_are_found_by_the_ends_of_their_paths(tmp_path, name, root):
    folder = write(tmp_path / "set", {"gt.txt": f"{name}\tA\n", "train/a.png": 1, "a.png": 2})
    assert contents(WordDataset(folder, root=root and folder / root)) == [(1, "A")]


def test_another_picture_is_never_taken_for_a_missing_one(tmp_path):
    write(tmp_path, {"gt.txt": "val/a.png\tA\n", "a.png": 1, "x/b.png": 2, "y/b.png": 3})
    with pytest.raises(FileNotFoundError):
        WordDataset(tmp_path)[0]
    for rows, message in (("/one/a.png\tA\n/two/a.png\tB\n", "would both be"), ("b\tB\n", "could be")):
        with pytest.raises(ValueError, match=message):
            WordDataset(write(tmp_path, {"gt.txt": rows}))


def test_a_text_file_beside_each_picture(tmp_path):
    files = {"a.png": 1, "a.gt.txt": "\ufefftwo words\r\n", "b.png": 2, "b.txt": "007", "c.png": 3}
    dataset = WordDataset(write(tmp_path, files))
    assert contents(dataset) == [(1, "two words"), (2, "007")]
    assert len(dataset.notes) == 1 and "c.png" in dataset.notes[0]
    with pytest.raises(ValueError, match=r"b\.txt, line 2: a label is one line"):
        WordDataset(write(tmp_path, {"b.txt": "one\ntwo\n"}))


def test_labels_in_file_names(tmp_path):
    write(tmp_path, {"hotel_0.png": 1, "hotel_0.txt": "0 0.5 0.5 0.9 0.9", "a_b_12.png": 2, "cover.png": 3})
    with pytest.raises(ValueError, match="--label-pattern"):
        WordDataset(tmp_path)
    dataset = WordDataset(tmp_path, label_pattern=r"(.+)_\d+")
    assert contents(dataset) == [(2, "a_b"), (1, "hotel")]
    assert "cover.png" in dataset.notes[0]
    assert WordDataset(tmp_path, label_pattern=r"(.+)_(?P<label>\d+)").label(0) == "12"
    for pattern, message in (("(", "not valid"), ("x", "matches no name")):
        with pytest.raises(ValueError, match=message):
            WordDataset(tmp_path, label_pattern=pattern)


LEFT, RIGHT = [[2, 2], [18, 2], [18, 8], [2, 8]], [[22, 2], [38, 2], [38, 8], [22, 8]]
PADDLE = [
    {"transcription": text, "points": box} for text, box in (("A", LEFT), ("###", LEFT), ("1,5", RIGHT))
]
WORDS = [
    {"text": "A", "box": [2, 2, 18, 8]},
    {"text": None, "polygon": LEFT},
    {"text": "1,5", "polygon": RIGHT},
]


@pytest.mark.parametrize(
    "files",
    [
        {"Label.txt": f"set/none.png\t[]\nset/photo.png\t{json.dumps(PADDLE)}\n"},
        {
            "gt.jsonl": '{"image": "none.png", "words": []}\n'
            + json.dumps({"image": "photo.png", "words": WORDS})
        },
        {"gt.json": json.dumps({"data_list": [{"img_path": "photo.png", "instances": WORDS}]})},
        {"gt_photo.txt": "2,2,18,2,18,8,2,8,A\n0,0,1,0,1,1,0,1,###\n22,2,38,2,38,8,22,8,1,5\n"},
        {"photo.txt": '2,2,18,2,18,8,2,8,A\n0,0,1,0,1,1,0,1,###\n22,2,38,2,38,8,22,8,"1,5"\n,,,,,,,,\n'},
        {"photo.txt": "2,2,18,2,18,8,2,8,A,\n0,0,1,0,1,1,0,1,###,\n22,2,38,2,38,8,22,8,1,5,\n"},
        {"photo.txt": "2,2,18,2,18,8,2,8,A,\n0,0,1,0,1,1,0,1,###,\n22,2,38,2,38,8,22,8,1,5\n"},
    ],
    ids=["paddle", "lines", "mmocr", "icdar", "spreadsheet", "spare column", "filled out"],
)
def test_photos_are_cut_into_their_regions(tmp_path, files):
    photo = Image.new("L", (40, 10), 10)
    photo.paste(20, (20, 0, 40, 10))
    photo.save(write(tmp_path / "set", files) / "photo.png")
    dataset = pickle.loads(pickle.dumps(WordDataset(tmp_path / "set")))
    assert contents(dataset) == [(10, "A"), (20, "1,5")]
    assert dataset.image(1).size == (16, 6) and dataset.picture(1).startswith(b"\x89PNG")
    assert dataset.name(1).endswith("photo.png#3") and "unreadable: 1 in" in dataset.notes[0]
    photo.crop((0, 0, 20, 10)).save(tmp_path / "set/photo.png")
    with pytest.raises(ValueError, match=r"photo\.png#3: the region lies outside"):
        dataset[1]


@pytest.fixture
def write_parquet():
    pyarrow = pytest.importorskip("pyarrow")
    from pyarrow.parquet import write_table

    return lambda path, columns, **about: write_table(pyarrow.table(columns, metadata=about), path, 2)


def test_parquet_shards_are_one_set(tmp_path, write_parquet):
    for shard in range(2):
        images = [{"bytes": grey_png(3 * shard + row), "path": None} for row in range(3)]
        columns = {"file_name": ["old.png"] * 3, "image": images, "text": ["007", "é", None]}
        write_parquet(tmp_path / f"train-0000{shard}-of-00002.parquet", columns)
    dataset = pickle.loads(pickle.dumps(WordDataset(tmp_path)))
    assert [(part.name, part.indices) for part in dataset.sets] == [("train", range(6))]
    assert contents(dataset) == list(enumerate(["007", "é", ""] * 2))
    loader = batch_loader(dataset, (8, 24), num_workers=1, multiprocessing_context="fork", timeout=60)
    assert [batch.pixels[:, 0, 0, 0].tolist() for batch in loader] == [[0, 1, 3, 4]]


def test_parquet_of_paths_classes_and_faults(tmp_path, write_parquet):
    file = write(tmp_path, {"a.png": 4}) / "metadata.parquet"
    about = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["exit", "stop"]}}}}
    write_parquet(file, {"file_name": ["a.png"], "label": [1]}, huggingface=json.dumps(about))
    assert contents(WordDataset(tmp_path)) == [(4, "stop")]
    write_parquet(file, {"image": [grey_png(1)], "label": [12.5]})
    with pytest.raises(ValueError, match="must hold text"):
        WordDataset(file)
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"metadata\.parquet: "):
        WordDataset(file)


def test_real_photos(real_data):
    regions = WordDataset(real_data / "formats/regions/icdar2015")
    assert list(regions.labels()) == ["Genaxis Theatre", "[06]", "62-03", "Carpark", "EXIT", "I2R"]
    assert WordDataset(real_data / "formats/regions/paddle_det")[0][1] == "Ave"
    assert WordDataset(real_data / "formats/regions/ppocrlabel")[0][0].size == (130, 42)
    assert WordDataset(real_data / "scenes")[1][1] == "LEARN"

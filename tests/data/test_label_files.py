import csv
import io
import json

import pytest

from fastmsf.data import WordDataset
from fastmsf.data.formats.label_files import read_rows

from .samples import contents, grey_png

LABELS = ["007", "NA", "two words", '"quoted"', 'a"b', "1,5;x", "=1+1", "é", "অঞ্চল", "c:\\d", "#1", "x.png"]
ROWS = [(f"my crops/{level}.png", label) for level, label in enumerate(LABELS)]


def table(rows, **options):
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n", **options).writerows(rows)
    return stream.getvalue()


def lines(pattern, escape=str):
    return "".join(pattern.format(name, escape(label)) + "\n" for name, label in ROWS)


FILES = {
    "tabs.txt": lines("{}\t{}"),
    "spaces.txt": lines("{} {}"),
    "trailing.txt": lines("{}\t{} \t"),
    "icdar.txt": lines('{}, "{}"', lambda label: label.replace("\\", "\\\\").replace('"', '\\"')),
    "comma.csv": table([("filename", "words"), *ROWS]),
    "headless.csv": table(ROWS),
    "titled.csv": "My crops,\n,\n" + table([("Image Path", "Label"), *ROWS], quoting=csv.QUOTE_ALL),
    "semicolon.csv": table([("TEXT", "id", "file"), *[(b, 1, a) for a, b in ROWS]], delimiter=";"),
    "spreadsheet.tsv": table([("path", "label"), *ROWS], delimiter="\t"),
    "mmocr.json": json.dumps(
        {"metainfo": {}, "data_list": [{"img_path": a, "instances": [{"text": b}]} for a, b in ROWS]},
        indent=2,
    ),
    "doctr.json": json.dumps(dict(ROWS)),
    "records.json": json.dumps([{"image": a, "label": b} for a, b in ROWS], indent=1),
    "mmocr.jsonl": "".join(json.dumps({"filename": a, "text": b}) + "\n" for a, b in ROWS),
}
_CELLS = [line.split(",") for line in FILES["icdar.txt"].splitlines()]
FILES["icdar.csv"] = table([*cells, ""][:3] for cells in _CELLS)  # opened and saved by a spreadsheet


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_samples(tmp_path, name, windows):
    (tmp_path / "my crops").mkdir()
    for level, (path, _) in enumerate(ROWS):
        (tmp_path / path).write_bytes(grey_png(level))
    text = FILES[name].replace("é", "e\u0301")
    if windows:
        separator = "\\\\" if ".json" in name else "\\"
        text = "\ufeff\r\n" + text.replace("/", separator).replace("\n", "\r\n \r\n")
    (tmp_path / name).write_bytes(text.encode())
    assert contents(WordDataset(tmp_path / name)) == list(enumerate(LABELS))


@pytest.mark.parametrize(
    ("name", "text", "rows"),
    [
        ("a.txt", "./1/2/5_Cat_0042.jpg 42\n", [("./1/2/5_Cat_0042.jpg", "Cat")]),
        ("a.txt", "5_crop_1.jpg 42\n", [("5_crop_1.jpg", "42")]),
        (
            "a.txt",
            "a.jpg\tA\nb.jpg\t\nc.jpg\nd.jpg  D",
            [("a.jpg", "A"), ("b.jpg", ""), ("c.jpg", ""), ("d.jpg", "D")],
        ),
        (
            "a.txt",
            'a.jpg\t"Hi\nb.jpg\t"all"\nc.jpg\t"',
            [("a.jpg", '"Hi'), ("b.jpg", '"all"'), ("c.jpg", '"')],
        ),
        ("a.txt", "a.jpg ,\nb.jpg ;-)\n", [("a.jpg", ","), ("b.jpg", ";-)")]),
        ("a.txt", "a.jpg\tA\u2028B\x0cC\n", [("a.jpg", "A\u2028B\x0cC")]),
        ("a.txt", "A\ta.jpg\nB C\tb.jpg\n", [("a.jpg", "A"), ("b.jpg", "B C")]),
        ("a.csv", "a.jpg,A,\nb.jpg,,\n", [("a.jpg", "A"), ("b.jpg", "")]),
        ("a.txt", "2024_cam_4711.png\t4711\n", [("2024_cam_4711.png", "4711")]),
        ("a.txt", "1_cam_7.png 7\n1_cam_08.png 08\n", [("1_cam_7.png", "7"), ("1_cam_08.png", "08")]),
        ("a.txt", 'a.jpg\t"1,250"\nb.jpg\tHOTEL\n', [("a.jpg", "1,250"), ("b.jpg", "HOTEL")]),
        ("a.txt", 'a.jpg\t"Hi, you"\nb.jpg\t1,5\n', [("a.jpg", '"Hi, you"'), ("b.jpg", "1,5")]),
        ("a.txt", '["a.jpg", "b.jpg"]\tA\n[c].jpg\t[]', [("a.jpg", "A"), ("b.jpg", "A"), ("[c].jpg", "[]")]),
        ("a.csv", 'file,words\na.jpg,"Sale"\nb.jpg,1,250\n', [("a.jpg", '"Sale"'), ("b.jpg", "1,250")]),
        ("a.csv", 'file,words\na.jpg,"Sale"\n', [("a.jpg", "Sale")]),
        ("a.csv", ",photo,plate_text\n0,a.jpg,QX417\n", [("a.jpg", "QX417")]),
        ("a.jsonl", '{"image": "a.jpg", "prefix": "Read.", "suffix": "A"}', [("a.jpg", "A")]),
        ("a.json", '[{"ocr": "a.jpg", "id": 1, "transcription": "A", "annotator": 1}]', [("a.jpg", "A")]),
        (
            "a.json",
            '[{"data": {"image": "a.jpg"}, "annotations": [{"result": [{"value": {"text": ["A"]}}]}]},'
            '{"data": {"image": "b.jpg"}, "annotations": []}]',
            [("a.jpg", "A"), ("b.jpg", "")],
        ),
        (
            "a.jsonl",
            '{"filename": "a.jpg", "text": "A"}\n{"image": "b.jpg", "label": "B"}',
            [("a.jpg", "A"), ("b.jpg", "B")],
        ),
        ("a.csv", "a.jpg , A\nb.jpg , B\n", [("a.jpg", "A"), ("b.jpg", "B")]),
        ("a.tsv", '"[""a.jpg"", ""b.jpg""]"\tA\n', [("a.jpg", "A"), ("b.jpg", "A")]),
        ("a.jsonl", '[{"file": "a.jpg", "text": "A"}]', [("a.jpg", "A")]),
        ("a.txt", "0001\tA\n", [("0001", "A")]),
        ("a.json", '{"a.jpg": 1.50}', [("a.jpg", "1.50")]),
    ],
)
def test_lines_that_invite_a_misreading(tmp_path, name, text, rows):
    (tmp_path / name).write_bytes(text.encode())
    assert list(read_rows(tmp_path / name)) == rows


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.txt", b"a.jpg\tA\n" * 9000 + b"b.jpg\tcaf\xe9\n", "line 9001: not utf-8"),
        ("a.txt", "a.jpg\tA\n".encode("utf-16"), "line 1: not utf-8"),
        ("a.txt", "a.jpg\tA\n".encode("utf-16-le"), "line 1: not text"),
        ("a.txt", b"a.jpg\tA\n\nb.jpg\tB\t0.9\n", "line 3: found more than two columns"),
        ("a.txt", b"a.jpg\tA\nhello\n", "line 2: expected an image path"),
        ("a.txt", b"a.jpg\nb.jpg\n", "no labels"),
        ("a.txt", b'a.jpg, "A"\nb.jpg, B\n', "line 2: expected image"),
        ("a.txt", b"a.jpg\tA\nb.jpg\tB\0\n", "null character"),
        ("a.txt", b"\n", "no samples"),
        ("a.csv", b"path,label\na.jpg,1,000\n", "line 2: expected 2 columns"),
        ("a.csv", b'path,label\na.jpg,"Hi\nb.jpg,there"\n', "line 2: bad quoting"),
        ("a.csv", b"path,label,text\na.jpg,1,one\n", "line 1: 'label' and 'text'"),
        ("a.csv", b"left,middle,right\na.jpg,A,B\n", "line 1: 'middle' and 'right' .* --label-column"),
        ("a.csv", b"path,score\na.jpg,0.9\n", "found no label"),
        ("a.csv", b"a.jpg,Latin,A\n", "line 1: expected 2 columns.*--label-column"),
        ("a.csv", b'path,label\na.jpg,"1,250"\nb.jpg,1,300\n', "line 3: expected 2 columns"),
        ("a.txt", b"2024_cam_4711.png 4711\n", "could be '4711' or, as in MJSynth, 'cam'"),
        ("a.txt", b'a.jpg\t[{"points": [[0, 0]], "text": "A"}]\n', "line 1: region 1 needs a box"),
        ("a.txt", b'a.jpg\t[{"bbox": [50, 9, 20, 8], "text": "A"}]\n', "a width and a height"),
        ("a.txt", b'a.jpg\t[{"bbox": [0, 0, 20, 8]}]\n', "region 1 has no text"),
        ("a.json", b'[{"ocr": "a.jpg", "bbox": [{"original_width": 9}], "text": "A"}]', "in percent"),
        ("a.json", b'{\n"a.jpg": "A",\n"b.jpg" "B"}', "line 3: not valid JSON"),
        ("a.json", b'{"a.jpg": "A", "a.jpg": "B"}', "'a.jpg' appears more than once"),
        ("a.json", b'{"a.jpg": "A", "b.jpg": ["B", "C"]}', "entry 2: .* must hold one label"),
        ("a.json", b"null", "expected an object or a list"),
        ("a.json", b'{"data_list": [{"img_path": "a.jpg", "instances": []}]}', "found no label"),
        ("a.jsonl", b'{"filename": "a.jpg", "text": "A"}\n{"filename"\n', "line 2: not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_names_its_line_and_cause(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=message) as caught:
        WordDataset(tmp_path / name)
    assert name in str(caught.value)


@pytest.mark.parametrize(
    ("name", "text", "options", "label"),
    [
        ("a.txt", "a.png,Latin,1,250\na.png,Latin,A\n", {"label_column": 3}, "1,250"),
        ("a.txt", "# words\n#\na ok 160 , x\na ok 160 A\n", {"label_column": -1}, ", x"),
        ("a.txt", "7\tA\ta.png\n", {"image_column": 3, "label_column": "2"}, "A"),
        ("a.txt", "A\t7\ta.png\n", {"label_column": 1}, "A"),
        ("a.json", '{"a.png": " A "}', {}, "A"),
        ("a.txt", "a.png\tA\n", {"label_column": "plate"}, "A"),
        ("a.csv", "Bild;Preis;Text\na.png;1,5;no\n", {"label_column": "preis"}, "1,5"),
        ("a.csv", "crop,plate,state\na,A,B\n", {"image_column": "crop", "label_column": "plate"}, "A"),
        (
            "a.jsonl",
            '{"file": "a.png", "x": {"text": "A"}, "y": {"text": "B"}}',
            {"label_column": "y.text"},
            "B",
        ),
    ],
)
def test_named_and_numbered_columns(tmp_path, name, text, options, label):
    (tmp_path / "a.png").write_bytes(grey_png(5))
    (tmp_path / name).write_text(text)
    assert contents(WordDataset(tmp_path / name, **options))[0] == (5, label)


def test_a_column_that_is_not_there(tmp_path):
    (tmp_path / "gt.csv").write_text("path,label\na.png,A\n")
    for column in ("plate", 3, 0):
        with pytest.raises(ValueError, match=r"no column .* only 'path' and 'label'"):
            WordDataset(tmp_path, label_column=column)


def test_mjsynth_without_its_folders_is_known_by_its_alphabetical_indices(tmp_path):
    words = {"Paint": 55, "Reimburse": 64, "CREATE": 17, "able": 2}
    (tmp_path / "gt.txt").write_text("".join(f"1_{word}_{at}.jpg {at}\n" for word, at in words.items()))
    assert list(WordDataset(tmp_path).labels()) == list(words)
    assert WordDataset(tmp_path, label_column=2).label(0) == "55"
    assert WordDataset(tmp_path, label_pattern="1_(.).*").label(0) == "P"


def test_rows_of_a_dictionary_are_not_labels(tmp_path):
    (tmp_path / "labels.txt").write_text("a.jpg 3 1 2\nb.jpg 2 1 4\n")
    assert WordDataset(tmp_path).label(0) == "3 1 2"
    (tmp_path / "dictionary.txt").write_text("blank\na\nb\nc\nd\n")
    with pytest.raises(ValueError, match=r"row numbers of dictionary\.txt"):
        WordDataset(tmp_path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_a_named_encoding(tmp_path, encoding):
    (tmp_path / "gt.txt").write_text("a.jpg\tcafé\n", encoding=encoding)
    dataset = WordDataset(tmp_path, encoding=encoding)
    assert (dataset.name(0), dataset.label(0)) == (str(tmp_path / "a.jpg"), "café")

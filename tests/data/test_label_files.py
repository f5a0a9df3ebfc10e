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
        ("a.txt", b"\n", "no samples"),
        ("a.csv", b"path,label\na.jpg,1,000\n", "line 2: expected 2 columns"),
        ("a.csv", b'path,label\na.jpg,"Hi\nb.jpg,there"\n', "line 2: bad quoting"),
        ("a.csv", b"path,label,text\na.jpg,1,one\n", "line 1: 'label' and 'text'"),
        ("a.csv", b"left,right\na.jpg,A\n", "line 1"),
        ("a.json", b'{\n"a.jpg": "A",\n"b.jpg" "B"}', "line 3: not valid JSON"),
        ("a.json", b'{"a.jpg": "A", "a.jpg": "B"}', "'a.jpg' appears more than once"),
        ("a.json", b'{"a.jpg": "A", "b.jpg": null}', "entry 2: .* must be text"),
        ("a.json", b"null", "expected an object or a list"),
        ("a.json", b'{"data_list": [{"img_path": "a.jpg", "instances": []}]}', "exactly one word"),
        ("a.jsonl", b'{"filename": "a.jpg", "text": "A"}\n{"filename"\n', "line 2: not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_names_its_line_and_cause(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=message) as caught:
        WordDataset(tmp_path / name)
    assert name in str(caught.value)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_a_named_encoding(tmp_path, encoding):
    (tmp_path / "gt.txt").write_text("a.jpg\tcafé\n", encoding=encoding)
    dataset = WordDataset(tmp_path, encoding=encoding)
    assert (dataset.name(0), dataset.label(0)) == (str(tmp_path / "a.jpg"), "café")

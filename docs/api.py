"""Writes api.md, beside this file, from the docstrings of the public names."""

import inspect
import textwrap
from functools import reduce
from pathlib import Path

import fastmsf

SECTIONS = {
    "Models": """
        load MSFARN MSRN models.Recogniser.forward models.Recogniser.preprocess models.Recogniser.encode
        models.Recogniser.decode models.Recogniser.read models.Recogniser.save images.Preprocessing
    """,
    "Reading": """
        Reader Reader.read Reader.stream Reader.read_photo Reader.with_options Reading pictures.draw_readings
        pictures.draw_photo
    """,
    "Training": "train TrainStep",
    "Data": """
        WordDataset data.write_lmdb data.describe_skipped data.loading.batch_loader data.augment.augment
        data.synth.SyntheticWords data.synth.SyntheticWords.batch images.open_image images.straightened_crop
    """,
    "Evaluation and export": "evaluation.evaluate export.export_onnx export.export_program",
    "Layers and ops": "MSFN ARN CBAM SelfRelation use_backend ops.offset_sample ops.cbam ops.self_relation",
}


def parameters(thing):
    """The signature without types, whose spelling differs between releases of Python."""
    signature = inspect.signature(thing)
    kept = [
        each.replace(annotation=each.empty, default=shown(each.default))
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    return str(signature.replace(parameters=kept, return_annotation=signature.empty))


def shown(default):
    is_long = inspect.isfunction(default) or (isinstance(default, str) and len(default) > 20)
    return ... if is_long else default


def entry(name):
    thing = reduce(getattr, name.split("."), fastmsf)
    call = f"fastmsf.{name}{parameters(thing)}".replace("Ellipsis", "...")
    call = textwrap.fill(call, 110, subsequent_indent="    ")
    return f"### {name}\n\n```text\n{call}\n\n{inspect.getdoc(thing)}\n```\n"


def page():
    parts = ["# API reference\n\n`python docs/api.py` makes this page from the docstrings.\n"]
    for title, names in SECTIONS.items():
        parts += [f"## {title}\n", *map(entry, names.split())]
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")

from pathlib import Path

import pytest

import fastmsf
from fastmsf.cli.train import _model_argument
from fastmsf.training import Settings
from fastmsf.training.settings import read_settings


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"step": 3}, "did you mean steps"),
        ({"steps": 0}, "steps cannot be 0: expected `int` >= 1"),
        ({"steps": "3"}, "steps cannot be '3'"),
        ({"minutes": float("nan")}, "minutes cannot be nan"),
        ({"learning_rate": float("inf")}, "learning_rate cannot be inf"),
        ({"augment": "no"}, "augment cannot be 'no'"),
        ({"optimizer": "sgd"}, "one of auto, adamw, muon"),
        ({"protocol": 37}, "protocol must be one of"),
        ({"model": "tiny"}, "model cannot be 'tiny'"),
        ({"model": {"msfn": "off"}}, "option msfn cannot be 'off'"),
        ({"model": {"max_length": True}}, "option max_length cannot be True"),
        ({"weights": [1, 2]}, "2 weights for 1"),
        ({"arch": "crnn"}, "crnn"),
        ({"model": {"depth": 3}}, "no option 'depth'"),
        ({"freeze": ["legs"]}, "legs"),
        ({"device": "abacus"}, "abacus"),
        ({"data": "synthetic", "epochs": 1}, "no epochs"),
    ],
)
def test_bad_settings_are_named_before_anything_is_written(run, change, message):
    with pytest.raises(ValueError, match=message):
        fastmsf.train(**run | change)
    assert not run["out"].exists()


@pytest.mark.parametrize("recipe", sorted(Path("recipes").glob("*.toml")), ids=str)
def test_every_recipe_reaches_a_checkpoint_on_a_stand_in(run, recipe):
    values = read_settings(recipe, {})
    run |= {"data": [name if name == "synthetic" else run["data"] for name in values["data"]], "steps": 1}
    run |= {
        "validation": [],
        "fonts": [],
        "words": None,
        "model": {"image_size": (16, 32)},
        "precision": "fp32",
    }
    model = fastmsf.train(recipe, **run, optimizer="adamw")
    assert fastmsf.load(run["out"] / "last.safetensors").config == model.config
    assert model.config["size"] == values["model"]["size"]


def test_settings_come_back_from_their_toml(tmp_path):
    settings = Settings(
        data=[Path('a "b"\\c'), "synthetic"],
        charset="\x7f\U0001f600'\"",
        protocol=36,
        label_column=2,
        kinds={"plate": 1},
        model={"image_size": (16, 32), "bidirectional": None},
        minutes=3,
    )
    (tmp_path / "run.toml").write_text(settings.to_toml(), encoding="utf-8")
    assert Settings(**read_settings(tmp_path / "run.toml", {})) == settings


@pytest.mark.parametrize(("word", "value"), [("off", False), ("No", False), ("False", False), ("on", True)])
def test_set_takes_the_usual_words_for_a_switch(word, value):
    assert _model_argument(f"msfn={word}") == ("msfn", value)

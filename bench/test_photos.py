"""Whole photos, from files to text, beside RapidOCR. Accuracy is the F-score at the best threshold."""

from pathlib import Path

import pytest
import torch

import fastmsf

from . import scenes
from .harness import Contender, sized

# Every photo is scored, and every sixth is timed.
TIMED = slice(None, None, sized(6, 6, 26))
RAPIDOCR_SETTINGS = {
    "RapidOCR": {},
    # On these photos it is both quicker and more accurate like this.
    "RapidOCR, no enlarging or turning": {"Global.use_cls": False, "Det.limit_side_len": 32},
}


def rapidocr_with(settings):
    rapidocr = pytest.importorskip("rapidocr")
    models = Path(rapidocr.__file__).parent / "models"
    own = {
        f"{part}.model_path": str(next(models.glob(f"*_{part.lower()}_*.onnx")))
        for part in ("Det", "Cls", "Rec")
    }
    common = {
        "EngineConfig.onnxruntime.intra_op_num_threads": torch.get_num_threads(),
        "EngineConfig.onnxruntime.enable_cpu_mem_arena": True,
        "Global.text_score": 0.0,
        "Global.log_level": "error",
    }
    engine = rapidocr.RapidOCR(params=own | common | settings)
    return lambda paths: [
        list(zip(each.txts or (), each.scores or (), strict=True)) for each in map(engine, paths)
    ]


@pytest.mark.long
def test_whole_photos(side_by_side, real_data):
    peers = {name: rapidocr_with(settings) for name, settings in RAPIDOCR_SETTINGS.items()}
    photos, reader = scenes.scenes(real_data), fastmsf.Reader()
    timed = list(photos)[TIMED]
    scored = sized(photos, photos, {path: photos[path] for path in timed})
    contenders = {
        name: Contender(
            lambda find=find: find(timed),
            baseline=name in peers,
            accuracy=scenes.best_f_score(scored, find(scored))[0],
        )
        for name, find in {"fastmsf": lambda paths: scenes.find_text(reader, paths), **peers}.items()
    }
    side_by_side("Whole photos, files to text", contenders, images=len(timed), memory=False, pause=0.2)

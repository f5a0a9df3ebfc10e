"""Writes files.tar.xz. Run it with version 0.1.0 (commit e844c2e) as `fastmsf`, from that checkout's root."""

import io
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors.torch import save_file

import fastmsf
from fastmsf.data import write_lmdb
from tests.samples import SMALL, WORDS, draw_word


def png(word):
    draw_word(word).convert("L").save(encoded := io.BytesIO(), "png")
    return encoded.getvalue()


def repetitive_model():
    """Weights that repeat, so that the files compress to almost nothing."""
    model = fastmsf.MSFARN(**SMALL)
    for weight in model.state_dict().values():
        if weight.dim() > 1:
            weight.copy_(weight.flatten()[torch.arange(weight.numel()) % 61].view_as(weight))
    torch.nn.init.normal_(model.msfn.head.weight, std=0.3)
    return model


def main(folder):
    torch.manual_seed(0)
    write_lmdb(folder / "words", [(png(word), word) for word in WORDS])
    model = repetitive_model().eval()
    model.save(folder / "model.safetensors")
    images = model.preprocess(map(png, WORDS))
    wanted = {"logits": model(images, WORDS).logits.detach()[:, :2].contiguous()}
    for optimizer in "adamw", "muon":
        run = {"data": folder / "words", "validation": folder / "words", "init": folder / "model.safetensors"}
        run |= {"optimizer": optimizer, "learning_rate": 1e-3, "freeze": ["encoder", "head"], "device": "cpu"}
        run |= {"steps": 3, "batch_size": 4, "validate_every": 2, "out": folder / optimizer}
        whole = fastmsf.train(**run)
        wanted |= {
            f"{optimizer}/{name}": weight.detach().contiguous()
            for name, weight in whole.msfn.named_parameters()
        }
        fastmsf.train(**run, overwrite=True, on_progress=lambda status: status.step == 2)
        settings = folder / optimizer / "settings.toml"
        settings.write_text(settings.read_text().replace(str(folder), "FOLDER"))
        (folder / optimizer / "samples.png").unlink()
    save_file(wanted, folder / "wanted.safetensors")
    with tarfile.open(Path(__file__).with_name("files.tar.xz"), "w:xz", preset=9) as archive:
        archive.add(
            folder,
            ".",
            filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False),
        )


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))

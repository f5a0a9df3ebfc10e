"""MSFARN in a script with its own label converter, loss, loader and initialisation.

    python examples/own_script.py DATA [STEPS]

Many scripts follow deep-text-recognition-benchmark's conventions: id 0 starts and pads a label, id 1 ends
it, and symbols count from 2. `Adapter` and one call after the initialisation are all that such a one needs.
"""

import sys
from collections.abc import Sequence
from itertools import chain, islice, repeat

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader

import fastmsf

SYMBOLS = "0123456789abcdefghijklmnopqrstuvwxyz"
START, END, LONGEST = 0, 1, 25


class Adapter(nn.Module):
    """fastmsf has no start id, so its classes are the script's, less one."""

    def __init__(self) -> None:
        super().__init__()
        self.model = fastmsf.MSFARN(SYMBOLS, size="tiny", max_length=LONGEST)

    def forward(self, images: Tensor, text: Tensor, is_train: bool = True) -> Tensor:
        """`text` is led by the start id and lacks its last column, as the script passes it."""
        labels = F.pad(text[:, 1:] - 1, (0, 1)).clamp(min=0) if is_train else None
        return F.pad(self.model(images, labels).logits, (1, 0), value=-1e4)


def encode(labels: Sequence[str]) -> Tensor:
    rows = [[START, *(SYMBOLS.index(symbol) + 2 for symbol in label), END] for label in labels]
    return torch.tensor([row + [START] * (LONGEST + 2 - len(row)) for row in rows])


def decode(ids: Tensor) -> list[str]:
    return ["".join(SYMBOLS[index - 2] for index in row[: row.index(END)]) for row in ids.tolist()]


def initialise(network: nn.Module) -> None:
    for name, parameter in network.named_parameters():
        if "bias" in name:
            nn.init.zeros_(parameter)
        elif parameter.dim() > 1:
            nn.init.kaiming_normal_(parameter)


def main(data: str, steps: int = 1000) -> None:
    torch.manual_seed(0)
    network = Adapter()
    initialise(network)
    network.model.msfn.reset_to_identity()

    crops = [
        (network.model.preprocess(image)[0], text)
        for image, label in fastmsf.WordDataset(data)
        if 0 < len(text := "".join(filter(SYMBOLS.__contains__, label.lower()))) <= LONGEST
    ]
    loader = DataLoader(crops, batch_size=32, shuffle=True)
    optimizer = torch.optim.Adam(network.parameters(), 2e-3)
    for images, labels in islice(chain.from_iterable(repeat(loader)), steps):
        text = encode(labels)
        loss = F.cross_entropy(network(images, text[:, :-1]).mT, text[:, 1:], ignore_index=START)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 5)
        optimizer.step()

    images, labels = next(iter(loader))
    with torch.no_grad():
        blank = torch.zeros(len(images), LONGEST + 1, dtype=torch.long)
        words = decode(network.eval()(images, blank, is_train=False).argmax(2))
    print(f"{sum(map(str.__eq__, words, labels))} of {len(labels)} words read rightly")


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))

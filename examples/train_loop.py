"""A hand-written loop that fine-tunes the bundled model: python examples/train_loop.py DATA [STEPS]"""

import sys
from itertools import chain, islice, repeat

import torch
from torch.utils.data import DataLoader

import fastmsf


def main(source: str, steps: int = 200) -> None:
    dataset = fastmsf.WordDataset(source)
    loader = DataLoader(dataset, batch_size=32, shuffle=True, collate_fn=list)
    model = fastmsf.load(device="cuda" if torch.cuda.is_available() else "cpu").train()  # or fastmsf.MSFARN()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)

    for step, samples in enumerate(islice(chain.from_iterable(repeat(loader)), steps)):
        # A symbol outside the charset is an error, and so is a label past max_length.
        labels = [
            "".join(filter(model.charset.__contains__, label))[: model.max_length] for _, label in samples
        ]
        loss = model(model.preprocess(picture for picture, _ in samples), labels).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    model.save("words.safetensors")
    picture, label = dataset[0]
    print(f"{label!r} reads as {model.read([picture])[0].text!r}")


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))

"""Run an exported file with onnxruntime, numpy and Pillow alone: python read_onnx.py MODEL.onnx IMAGE...

This is the least that a port to another language needs. In Python, use `fastmsf.Reader("MODEL.onnx")`,
which needs no torch either, and also handles transparent, 16-bit and turned pictures.
"""

import json
import math
import sys
from itertools import takewhile

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1])
metadata = session.get_modelmeta().custom_metadata_map
preprocessing = json.loads(metadata["preprocessing"])


def pixels(path: str) -> np.ndarray:
    image = ImageOps.exif_transpose(Image.open(path))
    if image.has_transparency_data or image.mode.startswith(("I", "F")):
        sys.exit(f"{path} is transparent or has over 8 bits, which this example cannot read")
    height, width = preprocessing["image_size"]
    if "widths" in preprocessing:  # the nearest to the natural one, by ratio
        natural = preprocessing["squeeze"] * height * image.width / image.height
        width = min(preprocessing["widths"], key=lambda each: abs(math.log(each / natural)))
    image = image.convert("L" if preprocessing["channels"] == 1 else "RGB")
    resized = np.atleast_3d(image.resize((width, height), Image.Resampling.BILINEAR))
    return resized.transpose(2, 0, 1).astype(np.float32) / 127.5 - 1


for path in sys.argv[2:]:  # crops of one width can also share a batch
    (ids,), (confidences,) = session.run(None, {"images": pixels(path)[None]})
    text = "".join(metadata["charset"][index - 1] for index in takewhile(bool, ids))
    print(path, text, f"{confidences.prod():.3f}", sep="\t")

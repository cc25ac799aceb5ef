"""Reduce a photo to eight colours with the command: python examples/photo.py FOLDER"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

import daskcluster as dc

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
photo = load_sample_image("china.jpg")
Image.fromarray(photo).save(folder / "photo.png")

command = "daskcluster fit photo.png -k 8 --model model.npz --labels labels.png --overwrite"
print("$", command, flush=True)
subprocess.run([sys.executable, "-m", *command.split()], cwd=folder, check=True)

palette = dc.load(folder / "model.npz").cluster_centers_.round().astype(np.uint8)
painted = palette[np.asarray(Image.open(folder / "labels.png"))]
Image.fromarray(np.hstack([photo, painted])).save(folder / "colours.png")
print(f"\nThe photo and its eight colours are in {folder / 'colours.png'}")

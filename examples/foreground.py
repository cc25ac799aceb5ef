"""Tell a flower from its background by colour: python examples/foreground.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

import daskcluster as dc

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
photo = load_sample_image("flower.jpg")

labels = np.asarray(dc.KMeans(2, random_state=0).fit_predict(dc.read(photo, feature_dim=-1)))
background = np.bincount(np.r_[labels[0], labels[-1]]).argmax()  # it holds the edges
is_flower = labels != background
print(f"The foreground is {is_flower.mean():.0%} of the photo")
Image.fromarray(np.where(is_flower[..., None], photo, 255)).save(folder / "flower.png")

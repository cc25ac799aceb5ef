"""Four linkages of five numbers, cut at two: python examples/linkages.py FOLDER"""

import sys
from pathlib import Path

from matplotlib import pyplot

import daskcluster as dc

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
values = [1, 2, 6, 8, 11]

figure, axes = pyplot.subplots(1, 4, figsize=(13, 3.5), layout="constrained", sharey=True)
for ax, linkage in zip(axes, ["single", "average", "complete", "ward"], strict=True):
    tree = dc.AgglomerativeClustering(2, linkage=linkage).fit([[value] for value in values])
    dc.plot.dendrogram(tree, ax, labels=values)
    print(linkage, tree.distances_.round(2), tree.labels_)
figure.savefig(folder / "linkages.png")

"""Find mislabelled digits: they disagree with the rest of their cluster."""

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

import daskcluster as dc

X, truth = load_digits(return_X_y=True)
rng = np.random.default_rng(0)
spoiled = rng.choice(len(truth), 40, replace=False)
given = truth.copy()
given[spoiled] = (given[spoiled] + rng.integers(1, 10, 40)) % 10

clusters = dc.KMeans(100, random_state=0).fit_predict(X)
votes = pd.crosstab(clusters, given, normalize="index").to_numpy()
suspects = np.flatnonzero(
    (given != votes.argmax(axis=1)[clusters]) & (votes.max(axis=1)[clusters] > 0.7)
)
print(
    f"{np.isin(spoiled, suspects).sum()} of the 40 wrong labels are among {len(suspects)} suspects"
)

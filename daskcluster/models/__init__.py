"""The models check parameters and hold results. They spare the slow import of scikit-learn.

The command and the workers use them as they are. `estimators` makes them scikit-learn's.
"""

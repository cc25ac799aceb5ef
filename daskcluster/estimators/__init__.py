"""The scikit-learn face: the models with its base classes, and the functions."""

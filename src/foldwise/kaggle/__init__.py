"""Kaggle integration: downloading data, building self-contained kernels, and uploading submissions."""

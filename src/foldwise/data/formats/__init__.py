"""One module per file format. Each returns a DataFrame of strings."""

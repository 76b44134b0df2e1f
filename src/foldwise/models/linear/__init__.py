"""Linear models on n-grams, and their solver."""

"""Label-free searches of the corpus and of the training queries."""

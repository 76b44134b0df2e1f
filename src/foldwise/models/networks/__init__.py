"""Recurrent and convolutional networks over word embeddings."""

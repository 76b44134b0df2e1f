"""The Keras backend: the fast CPU path for BERT-style encoders."""

"""Pretrained transformers, fine-tuned or frozen."""

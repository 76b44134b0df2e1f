"""Hub access, configs, tokenizers and weight files of pretrained models."""

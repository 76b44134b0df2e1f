"""The models, which all implement `Model`."""

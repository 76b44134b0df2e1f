"""Persistence of fits, features, runs and their manifests."""

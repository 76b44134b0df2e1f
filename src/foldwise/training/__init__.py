"""Fits the missing (model, fold) pairs, on this machine or a cluster."""

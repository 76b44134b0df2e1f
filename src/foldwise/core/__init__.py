"""Shared utilities: errors, file I/O, state serialization, fingerprints, hardware detection and options."""

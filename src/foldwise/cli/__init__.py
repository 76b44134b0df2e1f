"""The only package that parses arguments, prints and exits. Commands call the lazily imported public API."""

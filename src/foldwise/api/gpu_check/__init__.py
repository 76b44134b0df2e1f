"""The end-to-end check of the GPU code paths, which `foldwise check-gpu` runs."""

"""Estimates of workload, throughput, memory and wall-clock time."""

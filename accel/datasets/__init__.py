"""Datasets: manifests, chains, reading and writing."""

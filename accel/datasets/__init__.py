"""Datasets and the jobs that hold them: manifests, chains, reading and writing."""

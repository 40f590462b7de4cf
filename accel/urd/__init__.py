"""The LMDB database."""

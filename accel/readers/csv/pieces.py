from accel.readers.chunks import CHUNK_BYTES as PIECE_BYTES  # noqa: F401  # MOVED

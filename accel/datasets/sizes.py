from accel.datasets.dataset import chain_rows as chain_rows  # MOVED

from accel.datasets.dataset import DatasetChain as DatasetChain  # MOVED
from accel.datasets.dataset import DatasetList as DatasetList  # MOVED

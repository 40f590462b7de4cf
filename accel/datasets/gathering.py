from accel.datasets.reading import Gathered as Gathered  # MOVED
from accel.datasets.reading import gathered as gathered  # MOVED

from accel.datasets.cutting import gathered as gathered  # MOVED
from accel.datasets.cutting import grouped as grouped  # MOVED
from accel.datasets.cutting import split_by as split_by  # MOVED

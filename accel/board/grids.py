from accel.board.datasets import asked_grid as asked_grid  # MOVED

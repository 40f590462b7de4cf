from accel.store.durable import private_folder as private_folder  # MOVED

from accel.readers.trees import KeyValueOptions as KeyValueOptions  # OLD: use FORMATS
from accel.readers.trees import key_value_events as key_value_events  # OLD: use FORMATS

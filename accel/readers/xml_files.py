from accel.readers.trees import xml_events as xml_events  # OLD: use FORMATS

from accel.readers.decoding import lines_in as lines_in  # OLD: use text_lines

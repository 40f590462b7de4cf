from accel.convert.verdicts import choices_in as choices_in  # MOVED

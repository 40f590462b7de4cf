from accel.intake.rules import without_braces as without_braces  # MOVED

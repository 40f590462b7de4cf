"""What the intake methods share. accel.intake decides which of them to build."""

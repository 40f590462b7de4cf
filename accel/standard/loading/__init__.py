"""What runs inside the jobs of a load. `accel.loads` builds those jobs."""

"""How many seeds the property tests try: one, or as many as ACCEL_TEST_SEEDS says."""

import os

IS_LONG_RUN = "ACCEL_TEST_SEEDS" in os.environ
SEEDS = range(int(os.environ.get("ACCEL_TEST_SEEDS", "1")))

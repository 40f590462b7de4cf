"""Seeded, taxi-like CSV files: `python -m benchmarks.taxi FILE [--rows N] [--seed N]`."""

import argparse
import os
import random
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.dice import Dice, rounded, whole

ROWS = 2_000_000
_BATCH_ROWS = 250_000
_MONTH_START = datetime(2009, 1, 1, tzinfo=UTC).timestamp()
_MONTH_SECONDS = 31 * 24 * 3600


def write_trips(path: Path, *, rows: int = ROWS, seed: int = 1) -> None:
    """A month of trips in no order: 18 columns and about 121 bytes a row."""
    seeds = random.Random(seed)
    unquoted = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    with open(path, "wb") as file:
        for start in range(0, rows, _BATCH_ROWS):
            trips = _trips(Dice(seeds, min(_BATCH_ROWS, rows - start)))
            if start == 0:
                file.write(",".join(trips.column_names).encode() + b"\n")
            pyarrow.csv.write_csv(trips, file, unquoted)
        # Otherwise the disk would still be busy with it during the timing that follows.
        file.flush()
        os.fsync(file.fileno())


def _trips(dice: Dice) -> pa.Table:
    vendor = dice.choice(["VTS", "CMT", "DDS"], [48, 45, 7])
    payment = dice.choice(["CASH", "Cash", "Credit", "CREDIT", "No Charge"], [43, 35, 19, 2, 1])
    # One vendor's meters count whole minutes and hundredths of a mile; the others', seconds and tenths.
    by_minute = pc.equal(vendor, "VTS")
    miles = pc.add(dice.exponential(2.4), 0.2)
    pickup = dice.uniform(_MONTH_START, _MONTH_START + _MONTH_SECONDS)
    dropoff = pc.add(pickup, pc.add(pc.multiply(miles, dice.uniform(150, 330)), 60))
    fare = pc.add(pc.multiply(pc.round(pc.multiply(miles, dice.uniform(6, 8))), 0.4), 2.5)
    surcharge = dice.choice([0.0, 0.5, 1.0], [70, 20, 10])
    by_card = pc.starts_with(payment, "credit", ignore_case=True)
    tip = pc.if_else(by_card, pc.multiply(fare, dice.choice([0.1, 0.15, 0.2], [1, 2, 2])), 0.0)
    tolls = dice.choice([0.0, 4.15], [97, 3])

    def clock(seconds: pa.Array) -> pa.Array:
        shown = pc.if_else(by_minute, pc.multiply(pc.floor(pc.divide(seconds, 60)), 60), seconds)
        return whole(shown).cast(pa.timestamp("s"))

    return pa.table(
        {
            "vendor_name": vendor,
            "Trip_Pickup_DateTime": clock(pickup),
            "Trip_Dropoff_DateTime": clock(dropoff),
            "Passenger_Count": dice.choice([1, 2, 3, 4, 5, 6], [66, 17, 5, 2, 9, 1]),
            "Trip_Distance": pc.if_else(by_minute, rounded(miles, 2), rounded(miles, 1)),
            "Start_Lon": rounded(dice.around(-73.98, 0.04), 6),
            "Start_Lat": rounded(dice.around(40.75, 0.05), 6),
            "Rate_Code": dice.choice([None, 1, 2], [10, 88, 2]),
            "store_and_forward": dice.choice([None, 0, 1], [60, 39, 1]),
            "End_Lon": rounded(dice.around(-73.98, 0.04), 6),
            "End_Lat": rounded(dice.around(40.75, 0.05), 6),
            "Payment_Type": payment,
            "Fare_Amt": rounded(fare, 2),
            "surcharge": surcharge,
            "mta_tax": dice.choice([0.5, None], [98, 2]),
            "Tip_Amt": rounded(tip, 2),
            "Tolls_Amt": tolls,
            "Total_Amt": rounded(pc.add(pc.add(fare, surcharge), pc.add(tip, tolls)), 2),
        }
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write a taxi-like CSV file.")
    parser.add_argument("file", type=Path)
    parser.add_argument("--rows", type=int, default=ROWS)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    write_trips(arguments.file, rows=arguments.rows, seed=arguments.seed)

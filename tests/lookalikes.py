"""Made-up files with the names, sizes and quirks of the public ones that `--real-data` points to.

The public files are not in the repository. Each test of them runs on these too, so it is never skipped.
"""

import csv
import hashlib
import itertools
import json
import random
import tarfile

_TAXI_2009 = (
    "vendor_name,Trip_Pickup_DateTime,Trip_Dropoff_DateTime,Passenger_Count,Trip_Distance,Start_Lon,Start_Lat,"
    "Rate_Code,store_and_forward,End_Lon,End_Lat,Payment_Type,Fare_Amt,surcharge,mta_tax,Tip_Amt,Tolls_Amt,Total_Amt"
)


def write_all(folder):
    for name, write in ("taxi", _taxi), ("arc", _animals), ("usgs", _earthquakes), ("csv", _dialects):
        (folder / name).mkdir()
        write(folder / name, random.Random(name))
    return folder


def animal_costs(folder):
    """What ARC's tutorial should make of each file's costs, worked out in plain Python."""
    sums = []
    for path in sorted(folder.glob("arc/animals-*.csv")):
        names, *rows = csv.reader(path.read_text("latin-1").splitlines(), delimiter=";")
        column = [name.lower() for name in names].index("cost")
        dollars = (int("".join(filter(str.isdecimal, row[column])) or 0) for row in rows)
        sums.append(sum((amount * 89 + 50) // 100 for amount in dollars))
    return sums


def cells_digest(rows):
    return hashlib.sha256(json.dumps(rows, ensure_ascii=False, separators=(",", ":")).encode()).hexdigest()


def _dialects(folder, rng):
    """One table in each way of saving it, and what it holds in `expected.json`."""
    notes = ["", "a, b; c", 'said "no"', "two\nlines", "Plzeň"]
    rows = [[str(number), rng.choice(notes), f"{rng.random():.2f}"] for number in range(40)]
    ways = itertools.product(",;\t|", ["utf-8", "utf-8-sig", "utf-16", "cp1250"], ["", "Yearly report\r\n\r\n"])
    expected = {}
    for number, (separator, encoding, title) in enumerate(ways):
        with open(folder / f"{number}.csv", "w", encoding=encoding, newline="") as file:
            file.write(title)
            csv.writer(file, delimiter=separator).writerows([["id", "note", "share"], *rows])
        expected[f"{number}.csv"] = {"encoding": encoding, "columns": 3, "rows": 40, "cells_sha256": cells_digest(rows)}
    (folder / "expected.json").write_text(json.dumps(expected))


def _taxi(folder, rng):
    """A blank second line, mixed line ends and 17 digits to a float; later, two commas too many on each row."""
    for month in "01", "02", "03":
        lines = [f"{_TAXI_2009}\r\n\r\n"]
        for _ in range(98):
            hour = f"2009-{month}-{rng.randint(1, 28):02} {rng.randrange(24):02}"
            miles, fare = rng.randrange(1, 900) / 100, rng.randrange(25, 400) / 10
            start, end = (f"{round(rng.uniform(-74, -73), 6):.17g},{round(rng.uniform(40, 41), 6):.17g}" for _ in "ab")
            trip = f"{rng.choice(['AAA', 'BBB'])},{hour}:05:00,{hour}:25:30,{rng.randint(1, 5)},{miles:.17g}"
            lines.append(f"{trip},{start},,,{end},{rng.choice(['CASH', 'Credit'])},{fare:.17g},0,,0,0,{fare:.17g}\n")
        (folder / f"yellow_tripdata_2009-{month}.csv").write_text("".join(lines), newline="")
    rows = (f"{rng.randint(1, 2)},2016-07-10 10:{n % 60:02}:00,.{rng.randint(10, 99)},N,{n}.5,,\n" for n in range(99))
    header = "VendorID,tpep_pickup_datetime,trip_distance,store_and_fwd_flag,total_amount\n"
    (folder / "yellow_tripdata_2016-07.csv").write_text(header + "".join(rows))


def _animals(folder, rng):
    """Semicolons, CRLF, no last line end, dollars with commas, and Latin-1 no-break spaces."""
    first, second = "Animal;Terrain;Status;Cost;Location/Era", "animal;biome;status;popularity;cost;location"
    files = {
        "001": (
            first,
            87,
            "African Elephant;Savannah;Vulnerable;$2,500;Africa",
            "Olive Baboon;Scrub;Rare;$5;Far\xa0Off",
        ),
        "002": (
            second,
            131,
            "Grizzly Bear;Forest;Rare;3.5;$1,200;North",
            "Killer Penguin;Ice;Gone;None;Non-Adoptable;",
        ),
        "003-aquatic": (first, 33, "Deinosuchus;Sea;Gone;$7,000;West\xa0(Cretaceous)", "Mermaid;Sea;;;Everywhere"),
    }
    for name, (header, count, *rows) in files.items():
        while len(rows) < count:
            popularity = f"{rng.randint(1, 9) / 2:g};" if header == second else ""
            terrain, cost = rng.choice(["Desert", "Marsh", "Hills"]), rng.randint(1, 300) * 100
            rows.insert(1, f"Beast {name}-{len(rows)};{terrain};Common;{popularity}${cost:,};South")
        (folder / f"animals-{name}.csv").write_bytes("\r\n".join([header, *rows]).encode("latin-1"))
    with tarfile.open(folder / "animals.tar.gz", "w:gz") as archive:
        for member in "animals-001.csv", "animals-002.csv":
            archive.add(folder / "animals-001.csv", member)


def _earthquakes(folder, rng):
    """Two days of a feed. Of 1,739 events in both, 414 changed: 24 without `updated` moving, and one to empty."""

    def moment():
        return f"2021-05-{rng.randint(13, 19)}T{rng.randrange(24):02}:30:00.{rng.randrange(1000):03}Z"

    events = [
        {"time": moment(), "mag": rng.randrange(500) / 100, "nst": rng.choice(["", 7, 14]), "id": f"xx{number:06}"}
        | {"updated": moment(), "place": f"{number} km N of Here, There"}
        for number in range(2414)
    ]
    later = [dict(event) for event in events[2088 - 1739 :]]
    for number, event in enumerate(later[:414]):
        event["mag"] = round(event["mag"] + 1, 2) if number else ""
        if number >= 24:
            event["updated"] = "2021-05-21T01:00:00.000Z"
    for day, rows in (20, events[:2088]), (21, later):
        with open(folder / f"all_week_2021-05-{day}.csv", "w", newline="") as file:
            writer = csv.DictWriter(file, list(events[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(reversed(rows))

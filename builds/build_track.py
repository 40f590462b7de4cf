from pathlib import Path

description = "Import each month of trips that is new, and file it in the urd list 'trips'."


def main(urd):
    for path in sorted(Path(urd.info.input_directory).glob("trips_*.csv")):
        month = path.stem.removeprefix("trips_")
        if not urd.peek("trips", month):
            # A month that arrives late belongs in the middle, so the later ones are chained again.
            urd.truncate("trips", month)
            urd.begin("trips", month)
            previous = urd.latest("trips").joblist.get("csvimport")
            urd.build("csvimport", filename=path.name, previous=previous)
            urd.finish("trips")

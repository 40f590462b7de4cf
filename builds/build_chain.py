description = "Import three months of taxi trips as a chain."

FILES = ("trips_2024-01.csv", "trips_2024-02.csv", "trips_2024-03.csv")


def main(urd):
    previous = None
    for filename in FILES:
        previous = urd.build("csvimport", filename=filename, previous=previous)

description = "Import three files as a chain, and count the rows."

FILES = ("sales_2024-01.csv", "sales_2024-02.csv", "sales_2024-03.csv")


def main(urd):
    previous = None
    for filename in FILES:
        previous = urd.build("csvimport", filename=filename, previous=previous)
    print(urd.build("count_rows", source=previous).load())

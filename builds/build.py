description = "Import every month of taxi trips, and export the takings by day and district."

DAILY = """
    SELECT pickup::date AS day, district, count(*) AS trips, sum(total) AS takings
    FROM t JOIN zones USING (zone) GROUP BY ALL ORDER BY ALL
"""


def main(urd):
    trips = urd.build("csvimport", filename="trips_*.csv", types="auto", filename_label="file")
    zones = urd.build("csvimport", filename="zones.csv")
    paid = urd.build("map", source=trips, columns={"total": "fare + tip"}, where="distance_km > 1")
    daily = urd.build("sql", query=DAILY, inputs={"t": paid, "zones": zones})
    urd.build("export", source=daily, filename="daily.csv").link_result("daily.csv")

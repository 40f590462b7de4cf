description = "Append a column to each month in 'trips' that lacks it, and publish the chain as @trips."


def main(urd):
    for month in urd.since("trips", urd.peek_latest("totals").timestamp):
        urd.begin("totals", month)
        source = urd.get("trips", month).joblist["csvimport"]
        previous = urd.latest("totals").joblist.get("add_total")
        urd.build("add_total", source=source, previous=previous)
        urd.finish("totals")
    if latest := urd.peek_latest("totals"):
        urd.publish("trips", latest.joblist["add_total"])

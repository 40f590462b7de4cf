from accelerator import subjobs

description = "The shops by their takings, as a dataset and as a file."

jobs = ("totals",)


def synthesis(job):
    writer = job.datasetwriter(name="unsorted")
    writer.add("shop", "unicode")
    writer.add("takings", "float64")
    write = writer.get_split_write()
    for shop, takings in jobs.totals.load()["takings"]:
        write(shop, takings)
    ranked = subjobs.build(
        "dataset_sort", source=writer.finish(), sort_columns="takings", sort_order="descending", sort_across_slices=True
    )
    league = ranked.dataset().link_to_here()
    job.json_save({"winner": next(league.iterate(None, "shop"))}, "winner.json")

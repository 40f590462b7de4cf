description = "Count the rows of a chain."

datasets = ("source",)


def analysis(sliceno):
    return sum(link.lines[sliceno] for link in datasets.source.chain())


def synthesis(analysis_res):
    return f"{sum(analysis_res)} rows"

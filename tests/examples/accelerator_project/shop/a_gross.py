description = "Append the price with tax."

datasets = ("source", "previous")
options = {"vat": 0.25}


def prepare(job):
    return job.datasetwriter(columns={"gross": "float64"}, parent=datasets.source, previous=datasets.previous)


def analysis(sliceno, prepare_res):
    for net in datasets.source.iterate(sliceno, "net"):
        prepare_res.write(net * (1 + options.vat))

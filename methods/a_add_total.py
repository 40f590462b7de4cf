description = "Append the column 'total': the fare plus the tip."

datasets = ("source", "previous")


def prepare(job):
    return job.datasetwriter(columns={"total": "float64"}, parent=datasets.source, previous=datasets.previous)


def analysis(sliceno, prepare_res):
    for fare, tip in datasets.source.iterate(sliceno, ("fare", "tip")):
        prepare_res.write(round(float(fare) + float(tip), 2))

"""`stnn search`."""

import numpy as np

from stnn.cli.arrow import take, to_arrow
from stnn.cli.jobs.common import Job
from stnn.cli.queries import Searcher
from stnn.cli.report import format_count
from stnn.cli.write.output import open_output
from stnn.core.results import NO_ROW
from stnn.prediction.weights import as_hits


def run(job: Job) -> None:
    model = job.get_model(predicts=False)
    searcher, neighbor_ids, unmatched_count = (
        Searcher(model, job.query_options, job.read_options, job.report),
        model.ids,
        0,
    )
    with open_output(job.output, job.report) as write:
        for batch in searcher.iter_results():
            hits = as_hits(batch.neighbors)
            entries = np.flatnonzero(hits.indices != NO_ROW)
            queries = np.repeat(np.arange(len(batch.ids)), np.diff(hits.indptr))[entries]
            ranks = entries - hits.indptr[queries] + 1
            unmatched_count += len(batch.ids) - int(np.count_nonzero(ranks == 1))
            write(
                {
                    "query": take(batch.ids, queries),
                    "rank": to_arrow(ranks),
                    "neighbor": take(neighbor_ids, hits.indices[entries]),
                    "distance": to_arrow(hits.distances[entries]),
                }
            )
    if unmatched_count:
        job.report.job.append(f"no neighbor for {format_count(unmatched_count, 'row')}")
    if "id" not in model.labels:
        job.report.job.append("rows are numbered from 0")

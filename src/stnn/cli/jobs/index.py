"""`stnn index`."""

from stnn.cli.jobs.common import Job
from stnn.cli.saved import save_model
from stnn.cli.settings import get_option_name
from stnn.cli.target import CLASSIFY, Classes, describe_task
from stnn.cli.write.output import wrap_write_errors
from stnn.cli.write.permissions import restrict_permissions


def run(job: Job) -> None:
    assert job.output is not None
    model = job.get_model(predicts=True)
    # Compile now, so that the kernel cache is not written under the restricted umask.
    model.index.prepare()
    sources = [path for path in (job.train, job.model_options.labels) if path is not None]
    with wrap_write_errors(job.output), restrict_permissions(job.output, sources):
        save_model(model, job.output)
    job.report.job.append(f"Indexed by {model.index.metric} distance")
    job.report.job += [
        f"{get_option_name(role)} {name!r}" for role, name in model.layout.roles.items() if role != "target"
    ]
    if model.task is not None:
        classes = Classes.from_cells(model.labels["target"]) if model.task == CLASSIFY else None
        job.report.job.append(describe_task(model.layout.roles["target"], classes))
    job.report.output.append(f"wrote {job.output}")

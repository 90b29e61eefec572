"""The parsed options and the model loading that all commands share."""

from pathlib import Path
from typing import Any

from stnn.cli.model import Model, build_model
from stnn.cli.report import InputError, Report
from stnn.cli.saved import load_model
from stnn.cli.settings import INDEX_SUFFIX, ModelOptions, QueryOptions, ReadOptions
from stnn.core.threads import get_thread_count


class Job:
    def __init__(self, options: dict[str, Any], report: Report) -> None:
        self.read_options, self.model_options = ReadOptions.from_options(options), ModelOptions.from_options(options)
        self.query_options = QueryOptions.from_options(options)
        self.train: Path = options["train"]
        self.output: Path | None = options["output"]
        self.report = report
        self.threads = get_thread_count(self.read_options.threads)

    def get_model(self, *, predicts: bool) -> Model:
        if self.train.suffix.lower() == INDEX_SUFFIX:
            return load_model(self.train, self.model_options, self.read_options, self.report)
        return build_model(self.train, self.model_options, self.read_options, self.report, predicts=predicts)

    def get_predictive_model(self) -> Model:
        model = self.get_model(predicts=True)
        if model.task is None:
            raise InputError(f"{self.train} was made without --target, so it has nothing to predict.")
        return model

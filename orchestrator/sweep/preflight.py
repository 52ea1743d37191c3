"""Finds what is wrong with a config only once its data is known, and before the first trial."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from data_pipeline.dataset import Dataset
from orchestrator.config import SweepConfig
from orchestrator.errors import UserError
from orchestrator.evaluation.timelines import training_data
from orchestrator.plugins.errors import cause_of
from orchestrator.training.records import Failed
from orchestrator.training.settings import TrialSettings

SAMPLE_USERS = SAMPLE_ITEMS = 2000
STEPS = 2


def check_against(config: SweepConfig, names: Sequence[str], data: Dataset) -> None:
    """Builds the code that is not ours, too. PyTorch is imported only for that."""
    training, built = training_data(data), []
    for name in names:
        for settings in config.examples_of(name):
            with _blaming(name):
                settings.model.check_data(settings.recipe, training)
                if is_foreign(settings) and (parts := (settings.model, settings.sampler)) not in built:
                    built.append(parts)
                    learner = settings.model.learner(settings.recipe, training, "cpu")
                    learner.restore({config.seeds[0]: None}, 0)


def is_foreign(settings: TrialSettings) -> bool:
    return bool(settings.plugins) or settings.needs_dgl


def rehearse(config: SweepConfig, names: Sequence[str], data: Dataset) -> None:
    """Trains, saves, resumes and asks each variant briefly, on a sample."""
    from orchestrator.training.trainer import Trainer

    data, seed = data.sample(SAMPLE_USERS, SAMPLE_ITEMS), config.seeds[0]
    for name in names:
        settings = config.variants[name]
        brief = settings.train.model_copy(update={"epochs": 2, "batches": STEPS, "patience": None})
        settings = settings.model_copy(update={"train": brief})
        with _blaming(name), TemporaryDirectory() as folder:
            trainer = Trainer(settings, data, [seed])
            outcome = trainer.train_epoch()[-1]
            if trainer.running:
                trainer.save(seed, checkpoint := Path(folder, "checkpoint"))
                outcome = Trainer(settings, data, [seed], checkpoints={seed: checkpoint}).train_epoch()[-1]
        if isinstance(outcome, Failed):
            raise UserError(f"variants.{name}: {outcome.cause}")


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise UserError(f"variants.{name}: {cause_of(error)}") from error

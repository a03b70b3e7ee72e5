"""The components of a running service, which every use case receives."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib.metadata import version

from upend.common.enums import CellKind, Status
from upend.service.cells.registry import CellRegistry, open_cells
from upend.service.change_notifier import ChangeNotifier
from upend.service.execution.ray_pool import RayPool
from upend.service.execution.scheduler import Scheduler
from upend.service.execution.workers import JobExecutor, WorkerPool
from upend.service.metrics import Metrics
from upend.service.objects.upload_pool import UploadPool
from upend.service.settings import Settings
from upend.service.trials import setups
from upend.skills.bundle import Bundle
from upend.skills.registry import PolicyRegistry
from upend.store import queue
from upend.store.database import Database, open_database


@dataclass(frozen=True)
class Service:
    settings: Settings
    version: str
    policy_registry: PolicyRegistry
    database: Database
    scheduler: Scheduler
    change_notifier: ChangeNotifier
    metrics: Metrics
    cells: CellRegistry
    upload_pool: UploadPool

    @property
    def bundle(self) -> Bundle:
        return self.policy_registry.bundle


def _recover_unfinished_trials(database: Database, policy_registry: PolicyRegistry, metrics: Metrics) -> None:
    """Requeue the previous server's unfinished trials, and interrupt those that cannot be resumed."""
    with database.begin_write() as db:
        for setup in queue.fetch_unfinished_setups(db):
            if setup.cell_kind != CellKind.SIMULATED:
                cause = "The server restarted, and a robot never resumes by itself. Submit the trial again."
            elif not setups.can_resume(policy_registry, setup):
                cause = (
                    "The server restarted with another bundle, plug-in, task or simulator. Submit it again."
                )
            else:
                continue
            trial_count = queue.mark_setup_interrupted(db, setup.id, cause)
            metrics.record_stopped_trials(
                Status.INTERRUPTED, trial_count, cell=setup.cell, policy=setup.policy, cause=cause
            )
        queue.requeue_running_trials(db)


def _create_evaluation_pool(settings: Settings) -> JobExecutor:
    if settings.ray_address:
        return RayPool(settings)
    return WorkerPool(settings, settings.workers, settings.worker_niceness, min_worker_count=0)


@contextmanager
def open_service(settings: Settings) -> Iterator[Service]:
    """Start the components, and stop them in reverse order on exit."""
    # Loaded before the database is opened, so that a bad bundle or plug-in leaves the queue unchanged.
    policy_registry = PolicyRegistry.load(settings.bundle, settings.plugins)
    policy_registry.bundle.verify()
    with (
        closing(UploadPool(settings)) as upload_pool,
        open_database(settings.resolved_database_url) as database,
        closing(_create_evaluation_pool(settings)) as evaluation_pool,
        open_cells(settings.cell) as cells,
    ):
        change_notifier = ChangeNotifier()
        metrics = Metrics(database)
        _recover_unfinished_trials(database, policy_registry, metrics)
        scheduler = Scheduler(
            database, policy_registry, change_notifier, metrics, settings, evaluation_pool, upload_pool
        )
        with closing(scheduler):
            yield Service(
                settings=settings,
                version=version("upend-robotics"),
                policy_registry=policy_registry,
                database=database,
                scheduler=scheduler,
                change_notifier=change_notifier,
                metrics=metrics,
                cells=cells,
                upload_pool=upload_pool,
            )

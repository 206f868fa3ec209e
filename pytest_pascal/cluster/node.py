"""What runs inside a batch job: the same engine as anywhere else. Files in one folder are all it talks
through."""

from __future__ import annotations

import pickle
import sys
from dataclasses import dataclass
from pathlib import Path

import cloudpickle

from pytest_pascal import errors
from pytest_pascal.cluster.journal import FileJournal, read_journal
from pytest_pascal.engine.experiment import ExecutorFactory, LocalExperiment, local_executor
from pytest_pascal.engine.job import Job
from pytest_pascal.files import write_atomically
from pytest_pascal.model import Need, Sweep
from pytest_pascal.run.machine import Machine
from pytest_pascal.store.codec import decode, encode


@dataclass
class Ending:
    sweep: Sweep | None = None
    error: str = ""
    error_type: str = ""

    def raise_error(self) -> None:
        if self.error:
            raise getattr(errors, self.error_type, errors.PascalError)(self.error)


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.order, self.script, self.key = path / "order.pickle", path / "job.sh", path / "key"
        self.journal, self.ending, self.status = path / "journal.jsonl", path / "ending.json", path / "status"
        self.log, self.job_id = path / "log", path / "job-id"

    def write_order(self, job: Job, needs: list[Need]) -> None:
        for stale in (self.ending, self.status, self.log):
            stale.unlink(missing_ok=True)
        write_atomically(self.order, pickle.dumps((sys.path, cloudpickle.dumps((job, needs)))))

    def read_ending(self) -> Ending | None:
        return decode(self.ending.read_bytes(), Ending) if self.ending.exists() else None

    def update(self, text: str, news: bool = False) -> None:
        self.status.write_text(text, errors="replace")


def work(folder: Folder, machine: Machine | None = None, executor: ExecutorFactory = local_executor) -> None:
    path, order = pickle.loads(folder.order.read_bytes())
    sys.path += [entry for entry in path if entry not in sys.path]
    job, needs = pickle.loads(order)
    resumed = read_journal(folder.journal)
    experiment = LocalExperiment(job, folder, FileJournal(folder.journal), resumed, machine, executor)
    ending = Ending()
    try:
        if needs:
            experiment.prepare()
            experiment.extend(lambda _: needs)
        else:
            experiment.run()
    except errors.PascalError as error:
        ending.error, ending.error_type = str(error), type(error).__name__
    ending.sweep = experiment.sweep
    write_atomically(folder.ending, encode(ending))


if __name__ == "__main__":
    work(Folder(Path(sys.argv[1])))

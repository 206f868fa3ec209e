"""Timings from a script instead of a machine."""

import math
import random
from dataclasses import dataclass
from pathlib import Path

from pytest_pascal.cluster import node
from pytest_pascal.cluster.scheduler import Status
from pytest_pascal.engine.conduct import conduct
from pytest_pascal.engine.experiment import LocalExperiment
from pytest_pascal.engine.job import Job, Reference
from pytest_pascal.kernels.program import Program
from pytest_pascal.measure.machine import Machine
from pytest_pascal.measure.request import Answer
from pytest_pascal.model import PROGRAM, Hardware, Run
from pytest_pascal.settings.measuring import resolve


class Silence:
    def update(self, text, news=False):
        pass


def machine(cores=2, cpu="Scripted CPU", hostname="host", **more):
    shape = {"cpus": tuple(range(cores)), "alike": cores, "physical": cores, "online": cores} | more
    return Machine(**shape, hardware=Hardware(cpu, "x86_64", shape["alike"], hostname))


@dataclass(frozen=True)
class ScriptedKernel:
    seconds: float = 1.0  # on one thread
    serial: float = 0.0  # share of that
    sharing: float = 1.0  # slowdown of threads that copies do not have
    crowding: float = 1.0  # slowdown whenever several CPUs are busy
    alone: float = 1.0  # slowdown of the one-thread run only
    noise: float = 0.0
    intruders: float = 0.0  # CPUs that other processes keep busy
    slow_runs: tuple = ()  # positions of runs that take twice as long
    disturbed_in_parallel: int = 0  # as do parallel runs in this many first rounds
    seed: int = 0

    def prepare(self, cache, mpi):
        return Program("scripted", ("scripted",), Path(), repr(self), "scripted")

    def relocated(self, relocation):
        return self

    def identity(self):
        return "scripted"


class ScriptedExecutor:
    def __init__(self, job, program, sweep, machine):
        self.kernel, self.random, self.elapsed, self.count = (
            job.kernel,
            random.Random(job.kernel.seed),
            0.0,
            0,
        )

    def run(self, request):
        kernel, workers = self.kernel, request.cell.workers
        ideal = kernel.serial + (1 - kernel.serial) / workers
        if request.role == "control":
            seconds = kernel.crowding * kernel.alone
        else:
            seconds = ideal * kernel.sharing * kernel.crowding if workers > 1 else kernel.alone
        seconds *= kernel.seconds * math.exp(abs(self.random.gauss(0, kernel.noise)))
        seconds *= 2 if self.count in kernel.slow_runs else 1
        seconds *= 2 if workers > 1 and request.round < kernel.disturbed_in_parallel else 1
        self.elapsed, self.count = self.elapsed + seconds, self.count + 1
        run = Run(request.cell, request.role, request.round, 1.7e9, seconds, {PROGRAM: seconds})
        run.intruders = kernel.intruders * seconds
        if request.role == "structure":
            bound = min(1 / workers / ideal * math.exp(self.random.gauss(0, kernel.noise / 20)), 1.0)
            run.structure = {PROGRAM: (bound, bound)}
        return Answer(run)

    def close(self):
        pass


def scripted_job(kernel, against=None, stored=None, replay=False, cache=Path(), **settings):
    tree = Path("no-sources")  # a regression reads the whole of the earlier tree
    earlier = Reference("before", against, tree, sweep=stored) if against or stored else None
    resolved = resolve(("the test", {"budget": 200, **settings}))
    return Job("scripted", kernel, resolved, Path(), cache, earlier=earlier, replay=replay)


def scripted_sweep(kernel, on=None, **settings):
    job, executors = scripted_job(kernel, **settings), []

    def executor(*arguments):
        executors.append(ScriptedExecutor(*arguments))
        return executors[-1]

    def clock():
        return sum(each.elapsed for each in executors)

    random.seed(kernel.seed)
    experiment = LocalExperiment(job, Silence(), machine=on or machine(), executor=executor, clock=clock)
    return conduct(job, experiment, lambda sweep: None)


class InstantCluster:
    """Nodes of 128 cores, on which a job is over as soon as it is submitted."""

    def __init__(self, settings, folder):
        pass

    def node_cpus(self):
        return 128

    def cpus_per_core(self):
        return 1

    def submit(self, name, folder, resources):
        node.work(folder, machine(128), ScriptedExecutor)
        return name

    def find(self, name, job_id):
        return False

    def status(self, job_id):
        return Status("ended", "COMPLETED")

    def cancel(self, job_id):
        pass

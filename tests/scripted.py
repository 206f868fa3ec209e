"""Timings from a script instead of a machine."""

import math
import random
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from pytest_pascal import clock
from pytest_pascal.cluster import node
from pytest_pascal.cluster.scheduler import Status
from pytest_pascal.commits.counterparts import Reference
from pytest_pascal.engine.conduct import conduct
from pytest_pascal.engine.experiment import LocalExperiment
from pytest_pascal.engine.job import Job
from pytest_pascal.errors import MakeAgain, RunTimeout
from pytest_pascal.model import PROGRAM, Hardware, Replay
from pytest_pascal.model.replay import Burden
from pytest_pascal.model.runs import TimedRun
from pytest_pascal.programs.mpi import Mpi
from pytest_pascal.programs.program import Program
from pytest_pascal.result import Result
from pytest_pascal.run.executor import Measurement, NoTurns
from pytest_pascal.run.machine import Machine
from pytest_pascal.settings.measuring import resolve

UNWRITABLE = Path("/dev/null/cache")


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
    bandwidth: float = 1.0  # the same, but not of a cache-resident loop
    alone: float = 1.0  # slowdown of the one-thread run only
    noise: float = 0.0
    drift: float = 0.0  # the most by which the CPUs slow all runs of a round
    contention: float = 0.0  # CPUs that other processes keep busy
    slow_runs: tuple = ()  # positions of runs that take twice as long
    hanging_runs: tuple = ()
    disturbed_in_parallel: int = 0  # as do parallel runs in this many first rounds
    queued_alone: int = 0  # and one-thread runs in this many, by waiting behind another process
    hook_cost: float = 0.0  # the share by which recording slows it
    replay_cost: float = 1.0  # times a run on one thread
    turns_cost: float = 0.0  # what each thread of a replay adds to that
    uneven: float = 0.0  # the share of a parallel run's time in which one of its CPUs has half speed
    gauged: bool = True  # says whether the CPUs' crowding is known
    sleeps: bool = False  # so that its runs cannot take turns
    burdens: tuple = ()  # operations and their counts, which all workers take part in
    tokens: int = 10**6  # the most workers that can work at once
    mpi: bool = False
    seed: int = 0

    def prepare(self, cache, mpi):
        program = Program("scripted", ("scripted",), Path(), repr(self), "scripted")
        return replace(program, mpi=Mpi("mpich", ("mpiexec",), Path())) if self.mpi else program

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

    def _noise(self):
        return math.exp(abs(self.random.gauss(0, self.kernel.noise)))

    def run_by_turns(self, runs, evenly, seconds):
        """They meet the same machine, apart from their own noise."""
        if self.kernel.sleeps:
            raise NoTurns("it sleeps")
        luck, outcomes = self.random.random(), []
        for executor, spec in runs:
            begun = executor.elapsed
            try:
                made = executor.run(structs.replace(spec, timeout=min(spec.timeout, seconds)), luck)
                uneven = executor.kernel.uneven if evenly else None
                outcomes.append(replace(made, run=structs.replace(made.run, by_turns=True, uneven=uneven)))
            except (RunTimeout, MakeAgain) as error:
                outcomes.append(error)
            seconds -= executor.elapsed - begun
        return outcomes

    def run(self, spec, luck=None):
        kernel, workers, traits = self.kernel, spec.cell.workers, spec.kind.traits
        ideal = kernel.serial + (1 - kernel.serial) / min(workers, kernel.tokens)
        if traits.copies:
            seconds = kernel.crowding * kernel.bandwidth * kernel.alone
        elif traits.one_cpu:
            seconds = kernel.replay_cost + kernel.turns_cost * workers
        else:
            seconds = (
                ideal * kernel.sharing * kernel.crowding * kernel.bandwidth if workers > 1 else kernel.alone
            )
        seconds *= kernel.seconds * self._noise() * (1 + kernel.hook_cost * spec.hooks)
        pace = 1 + kernel.drift * (luck or self.random.random()) if kernel.drift else 1
        seconds *= pace / (1 - kernel.uneven / 2 if workers > 1 and not traits.one_cpu else 1)
        seconds *= 2 if self.count in kernel.slow_runs else 1
        seconds *= 1e6 if self.count in kernel.hanging_runs else 1
        seconds *= 2 if workers > 1 and spec.round < kernel.disturbed_in_parallel else 1
        queued = seconds * (workers == 1 and spec.round < kernel.queued_alone)
        seconds += queued
        self.elapsed, self.count = self.elapsed + min(seconds, spec.timeout), self.count + 1
        if seconds > spec.timeout:
            raise RunTimeout(f"scripted timed out ({spec.timeout_reason})")
        bound = min(1 / workers / ideal * math.exp(self.random.gauss(0, kernel.noise / 20)), 1.0)
        work = kernel.seconds * self._noise() * pace
        run = TimedRun(
            *(spec.cell, spec.round, 1.7e9, seconds, {PROGRAM: seconds}),
            contention=kernel.contention * seconds * (workers > 1) + queued,
            hooks=spec.hooks,
            hook_cost=kernel.hook_cost * spec.hooks,
            peak_bytes=1 << (30 if kernel.bandwidth > 1 else 20),
            crowding=kernel.crowding if kernel.gauged and workers > 1 and not traits.one_cpu else None,
        )
        burdens = [Burden(operation, "kernel.c:7", count, workers) for operation, count in kernel.burdens]
        replay = Replay(work, at_once=min(workers, kernel.tokens), burdens=burdens)
        own = {"bounds": {PROGRAM: (bound, bound)}, "replay": replay} if traits.one_cpu else {}
        return Measurement(run.as_a(spec.kind, **own), whole=traits.essential)

    def close(self):
        pass


def scripted_job(
    kernel, against=None, stored=None, replay=False, cache=None, total=math.inf, explain=None, **settings
):
    tree = Path("no-sources")  # a regression reads the whole of the earlier tree
    earlier = Reference("before", against, tree, sweep=stored) if against or stored else None
    resolved = resolve(("the test", {"budget": 200, **settings}))
    return Job(
        "scripted",
        kernel,
        resolved,
        Path(),
        cache or UNWRITABLE,
        reference=earlier,
        replay=replay,
        explain=explain,
        deadline=clock.now() + total,
    )


def scripted_sweep(kernel, **settings):
    return scripted_result(kernel, **settings)._sweep


def scripted_result(kernel, on=None, executor_type=ScriptedExecutor, target=None, **settings):
    job, executors = replace(scripted_job(kernel, **settings), target=target), []

    def executor(*arguments):
        executors.append(executor_type(*arguments))
        return executors[-1]

    def elapsed():
        return sum(each.elapsed for each in executors)

    random.seed(kernel.seed)
    experiment = LocalExperiment(job, Silence(), machine=on or machine(), executor=executor, clock=elapsed)
    return Result(conduct(job, experiment, lambda sweep: None), Path(), extend=experiment.extend)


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

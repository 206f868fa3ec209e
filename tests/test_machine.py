"""Cores, quotas and energy, on made-up /sys trees."""

import pytest

from pytest_pascal.run import local
from pytest_pascal.run.energy import Meter
from pytest_pascal.run.machine import detect
from tests.side_channel import TELL_IN_SHELL

CPUS = "sys/devices/system/cpu"


@pytest.fixture
def tree(tmp_path):
    def make(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return tmp_path

    return make


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/a/b",
            "sys/fs/cgroup/a/cpu.max": "150000 100000",
            "sys/fs/cgroup/a/b/cpu.max": "max 100000",
        },
        {
            "proc/self/cgroup": "3:cpuset:/x\n2:cpu,cpuacct:/docker/unseen",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": 150000,
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": 100000,
        },
    ],
    ids=["v2, on a parent", "v1, in a container"],
)
def test_a_quota_limits_the_usable_cores(tree, files):
    machine = detect(tree(files), {0, 1, 2, 3})
    assert (machine.usable, machine.why_no_more()) == (1, "a cgroup quota allows 1.5 CPUs")


def test_an_affinity_mask_limits_them_too(tree):
    machine = detect(tree({f"{CPUS}/online": "0-7"}), {2, 5})
    assert (machine.cpus, machine.why_no_more()) == ((2, 5), "the affinity mask allows 2 of 8 CPUs")


def test_physical_cores_come_first_and_take_turns(tree):
    machine = detect(
        tree({f"{CPUS}/cpu{n}/topology/thread_siblings_list": "0-1" if n < 2 else "2,3" for n in range(4)}),
        {0, 1, 2, 3},
    )
    assert (machine.cpus, machine.cores) == ((0, 2, 1, 3), 2)
    assert [machine.pick(1, turn) for turn in range(3)] == [(0,), (2,), (0,)]
    assert (machine.caveat(2), machine.caveat(3)) == (None, "shares physical cores (SMT)")


def test_fast_cores_come_before_slow_ones(tree):
    machine = detect(
        tree({f"{CPUS}/cpu{n}/cpu_capacity": 400 if n < 2 else 1024 - n for n in range(4)}), {0, 1, 2, 3}
    )
    assert (machine.cpus, machine.caveat(4)) == ((2, 3, 0, 1), "mixes fast and slow cores")


def zone(name, kind, energy):
    return {f"{name}/name": kind, f"{name}/energy_uj": energy, f"{name}/max_energy_range_uj": 9_999_999}


def test_energy_adds_packages_and_memory_and_survives_a_wrap(tree):
    meter = Meter(
        tree(
            zone("intel-rapl:0", "package-0", 9_000_000)
            | zone("intel-rapl:0:0", "core", 0)
            | zone("intel-rapl:0:1", "dram", 0)
        )
    )
    meter.start()
    tree(
        {
            "intel-rapl:0/energy_uj": 2_000_000,
            "intel-rapl:0:0/energy_uj": 700,
            "intel-rapl:0:1/energy_uj": 500_000,
        }
    )
    assert meter.stop() == 3.5


def test_energy_reaches_the_file_or_is_said_not_to_be_available(
    tree, cli, monkeypatch, tmp_path, side_channel
):
    class FedMeter(Meter):
        """A private run cannot move the counter itself."""

        def stop(self):
            for microjoules in side_channel.take():
                tree({"intel-rapl:0/energy_uj": microjoules})
            return super().stop()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(local, "Meter", lambda: FedMeter(tmp_path))
    command = ["run", "-c", "1", "-r", "1", "--rple", "sysfs", "-o", "out.json", "--"]
    assert "Energy is not available" in cli(*command, "true")[1]
    tree(zone("intel-rapl:0", "package-0", 0))
    assert "4 J" in cli(*command, "sh", "-c", TELL_IN_SHELL + "tell 4000000")[1]
    assert '"rapl-sysfs": 4.0' in (tmp_path / "out.json").read_text()


def test_doctor(cli):
    status, text = cli("doctor")
    assert status == 0
    assert {"Usable cores", "SMT", "CPU quota", "C compiler", "MPI", "Noise"} <= {
        line.split(":")[0] for line in text.splitlines()
    }

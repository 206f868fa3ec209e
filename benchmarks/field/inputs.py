"""Seeded inputs. Each function writes its files into the folder that the program will run in."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.field.process import check

SEED = 12


def _random() -> np.random.Generator:
    return np.random.default_rng(SEED)


def fixed(write: Callable[[Path, int], None], size: int) -> Callable[[Path, int], None]:
    """The same input at any size, for a program whose size is its number of iterations."""
    return lambda folder, _: write(folder, size)


def nothing(folder: Path, size: int) -> None:
    """For a program that its arguments describe in full."""


def text(folder: Path, megabytes: int) -> None:
    """Words with Zipf's frequencies, which compress about as prose does."""
    random = _random()
    letters = np.frombuffer(b"etaoinshrdlucmfw", np.uint8)
    words = [random.choice(letters, length).tobytes() for length in random.integers(2, 10, 20_000)]
    picks = random.zipf(1.2, megabytes * 250_000) % len(words)
    (folder / "text.txt").write_bytes(b" ".join(words[pick] for pick in picks)[: megabytes * 10**6])


def image(folder: Path, side: int) -> None:
    rows, columns = np.indices((side, side))
    waves = np.stack([np.sin(rows / 40), np.cos(columns / 55), np.sin((rows + columns) / 90)], axis=-1)
    pixels = (128 + 90 * waves + _random().normal(0, 12, waves.shape)).clip(0, 255).astype(np.uint8)
    (folder / "image.ppm").write_bytes(f"P6 {side} {side} 255\n".encode() + pixels.tobytes())


def alignment(folder: Path, count: int) -> None:
    """DNA sequences, each a mutated copy of an earlier one."""
    random, length = _random(), 500
    sequences = [random.integers(0, 4, length)]
    while len(sequences) < count:
        parent = sequences[random.integers(len(sequences))]
        sequences.append(np.where(random.random(length) < 0.06, random.integers(0, 4, length), parent))
    bases = np.array(list("ACGT"))
    records = (f">s{number}\n{''.join(bases[sequence])}\n" for number, sequence in enumerate(sequences))
    (folder / "alignment.fasta").write_text("".join(records))


def melt(folder: Path, steps: int) -> None:
    """A Lennard-Jones crystal of 6912 atoms that melts."""
    (folder / "melt.in").write_text(f"""\
units lj
lattice fcc 0.8442
region box block 0 12 0 12 0 12
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 1.44 {SEED} loop geom
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0 2.5
neigh_modify delay 0 every 20 check no
fix 1 all nve
run {steps}
""")


def water_box(folder: Path, steps: int) -> None:
    """A 3 nm box of water with particle-mesh Ewald, which GROMACS's own tools fill and prepare."""
    (folder / "topol.top").write_text(
        '#include "oplsaa.ff/forcefield.itp"\n#include "oplsaa.ff/spce.itp"\n'
        "[ system ]\nwater\n[ molecules ]\n"
    )
    (folder / "grompp.mdp").write_text(
        f"nsteps = {steps}\ndt = 0.001\ncoulombtype = PME\nnstlog = 0\nnstenergy = 0\n"
        f"tcoupl = v-rescale\ntc-grps = System\ntau-t = 0.1\nref-t = 300\nld-seed = {SEED}\n"
        f"gen-vel = yes\ngen-seed = {SEED}\n"
    )
    check(["gmx", "solvate", "-cs", "spc216.gro", "-box", "3", "-o", "conf.gro", "-p", "topol.top"], folder)
    check(["gmx", "grompp"], folder)


def water_cluster(folder: Path, steps: int) -> None:
    """27 molecules on a shaken grid, and settings for that many steps of 1 fs."""
    random = _random()
    molecule = (("O", (0, 0, 0)), ("H", (0.76, 0.59, 0)), ("H", (-0.76, 0.59, 0)))
    atoms = []
    for corner in itertools.product(range(3), repeat=3):
        turn, _ = np.linalg.qr(random.normal(size=(3, 3)))
        for element, offset in molecule:
            x, y, z = 3.3 * np.array(corner) + turn @ offset
            atoms.append(f"{element} {x:.4f} {y:.4f} {z:.4f}\n")
    (folder / "water.xyz").write_text(f"{len(atoms)}\n\n{''.join(atoms)}")
    (folder / "md.inp").write_text(f"$md\n time={steps / 1000}\n step=1\n dump=1000\n shake=0\n$end\n")


def _save_clusters(folder: Path, count: int, dimensions: int) -> None:
    random = _random()
    centres = random.normal(0, 1, (10, dimensions))
    noise = random.normal(0, 1, (count, dimensions))
    np.save(folder / "points.npy", centres[random.integers(0, len(centres), count)] + noise)


def space_points(folder: Path, count: int) -> None:
    _save_clusters(folder, count, 3)


def feature_points(folder: Path, count: int) -> None:
    _save_clusters(folder, count, 16)


def samples(folder: Path, count: int) -> None:
    """Features, and a target that is no linear function of them."""
    random = _random()
    features = random.normal(size=(count, 20))
    target = np.sin(features[:, :5]).sum(axis=1) + features[:, 5] * features[:, 6]
    np.save(folder / "features.npy", features)
    np.save(folder / "target.npy", target + random.normal(0, 0.5, len(target)))


def cube(folder: Path, side: int) -> None:
    np.save(folder / "cube.npy", _random().normal(size=(side, side, side)))


def sales(folder: Path, rows: int) -> None:
    random = _random()
    np.save(folder / "customers.npy", random.integers(0, rows // 10, rows))
    np.save(folder / "amounts.npy", random.exponential(20, rows))


def mesh(folder: Path, side: int) -> None:
    """A cubic grid that wraps around, with shuffled node numbers, in the METIS format."""
    numbers = _random().permutation(side**3).reshape(side, side, side)
    neighbours = np.empty((side**3, 6), int)
    for column, (axis, shift) in enumerate(itertools.product(range(3), (-1, 1))):
        neighbours[numbers.ravel(), column] = np.roll(numbers, shift, axis).ravel() + 1
    np.savetxt(folder / "mesh.metis", neighbours, "%d", header=f"{side**3} {3 * side**3}", comments="")


def python_sources(folder: Path, count: int) -> None:
    """Modules of uneven length."""
    random, package = _random(), folder / "sources"
    package.mkdir()
    for number in range(count):
        functions = (
            f"def scale_{index}(values, limit={random.integers(100)}):\n"
            "    kept = [value * 2 for value in values if value < limit]\n"
            "    return {'count': len(kept), 'total': sum(kept)}\n"
            for index in range(random.integers(10, 60))
        )
        (package / f"module_{number}.py").write_text("\n\n".join(functions))

"""Rank 0 works alone and sends to each of the others, which then share the rest."""

from mpi4py import MPI

world = MPI.COMM_WORLD


def count(units):
    return sum(number * number for number in range(round(units * 20_000)))


if world.rank == 0:
    count(24)
    for rank in range(1, world.size):
        world.send(None, rank)
else:
    world.recv(source=0)
count(384 / world.size)

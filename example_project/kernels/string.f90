! A vibrating string, split over MPI ranks that exchange their end points in every step.
program string
  use mpi
  use pascalops
  implicit none
  integer, parameter :: dp = kind(1d0), steps = 2000
  real(dp), allocatable :: now(:), velocity(:)
  real(dp) :: angle, error, worst
  integer :: n, rank, ranks, first, last, left, right, step, i, status
  character(20) :: argument

  call MPI_Init(status)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, status)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, status)
  n = 200000
  call get_command_argument(1, argument)
  if (argument /= '') read (argument, *) n
  first = rank * (n / ranks) + 1
  last = merge(n, first + n / ranks - 1, rank == ranks - 1)
  left = merge(MPI_PROC_NULL, rank - 1, rank == 0)
  right = merge(MPI_PROC_NULL, rank + 1, rank == ranks - 1)

  ! With a time step of one cell, a standing wave is exact.
  angle = 50 * acos(-1d0) / (n + 1)
  allocate (now(first - 1:last + 1), velocity(first:last))
  now(:) = [(sin(angle * i), i=first - 1, last + 1)]
  velocity(:) = now(first:last) * (1 - cos(angle))

  do step = 1, steps
    if (.not. pascal_step(1, step - 1, steps)) cycle
    velocity(:) = velocity + now(first - 1:last - 1) - 2 * now(first:last) + now(first + 1:last + 1)
    now(first:last) = now(first:last) + velocity
    call MPI_Sendrecv(now(last), 1, MPI_DOUBLE_PRECISION, right, 0, now(first - 1), 1, MPI_DOUBLE_PRECISION, &
                      left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, status)
    call MPI_Sendrecv(now(first), 1, MPI_DOUBLE_PRECISION, left, 1, now(last + 1), 1, MPI_DOUBLE_PRECISION, &
                      right, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE, status)
    call pascal_stop(1)
  end do

  worst = 0
  if (.not. pascal_truncated()) then
    error = maxval(abs(now(first:last) - [(sin(angle * i), i=first, last)] * cos(angle * steps)))
    call MPI_Allreduce(error, worst, 1, MPI_DOUBLE_PRECISION, MPI_MAX, MPI_COMM_WORLD, status)
    if (rank == 0 .and. worst < 1d-6) print '(i0, a)', n, ' points: correct'
  end if
  call MPI_Finalize(status)
  if (worst >= 1d-6) error stop 'the wave has lost its shape'
end program string

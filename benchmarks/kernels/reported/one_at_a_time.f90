program one_at_a_time
  implicit none
  integer, parameter :: cells = 200000, steps = 80
  character(8) :: faulty
  real(8), allocatable :: density(:), pressure(:)
  integer :: cell, step, chunk
  call get_command_argument(1, faulty)
  ! A cell takes nanoseconds, about as long as claiming it.
  chunk = merge(1, 4000, faulty == '1')
  allocate(density(cells), pressure(cells))
  density = [(1 + mod(cell, 97) / 97d0, cell = 1, cells)]
  pressure = 1
  do step = 1, steps
    !$omp parallel do schedule(dynamic, chunk) ! blame
    do cell = 1, cells ! blame
      pressure(cell) = relaxed(pressure(cell), density(cell)) ! blame
    end do
  end do
  print *, sum(pressure)
contains
  pure real(8) function relaxed(old, rho)
    real(8), intent(in) :: old, rho
    relaxed = 0.9d0 * old + 0.1d0 * rho * sqrt(rho) / (1 + sqrt(old + sqrt(rho / old)))
  end function
end program

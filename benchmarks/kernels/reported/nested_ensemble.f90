program nested_ensemble
  use omp_lib
  implicit none
  integer, parameter :: cells = 1200, steps = 1400, members = 32
  character(8) :: faulty
  real(8) :: heat(members)
  integer :: member
  call get_command_argument(1, faulty)
  ! The members fill the cores, so the solver must not add threads of its own.
  call omp_set_max_active_levels(merge(2, 1, faulty == '1')) ! blame
  !$omp parallel do schedule(dynamic) ! blame
  do member = 1, members ! blame
    call solve(0.005d0 * member, heat(member)) ! blame
  end do
  print *, sum(heat)
contains
  subroutine solve(rate, total)
    real(8), intent(in) :: rate
    real(8), intent(out) :: total
    real(8) :: u(cells), flux(cells)
    integer :: step, i
    u = [(1 + sin(0.01d0 * i)**2, i = 1, cells)]
    !$omp parallel private(step) ! blame
    do step = 1, steps
      !$omp do ! blame
      do i = 1, cells - 1 ! blame
        flux(i) = rate * (u(i + 1) - u(i)) / sqrt(u(i + 1) + u(i)) ! blame
      end do
      !$omp end do ! blame
      !$omp do ! blame
      do i = 2, cells - 1 ! blame
        u(i) = u(i) + flux(i) - flux(i - 1) ! blame
      end do
      !$omp end do ! blame
    end do
    !$omp end parallel ! blame
    total = sum(u)
  end subroutine
end program

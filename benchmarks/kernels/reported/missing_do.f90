program missing_do
  implicit none
  integer, parameter :: points = 4000, sources = 5000
  character(8) :: faulty
  real(8) :: position(sources), charge(sources), field(points)
  integer :: i
  call get_command_argument(1, faulty)
  position = [(0.01d0 * i, i = 1, sources)]
  charge = cos(position)
  if (faulty == '1') then
    ! Without "do", every thread runs the whole loop.
    !$omp parallel private(i) ! blame
    do i = 1, points ! blame
      field(i) = potential(0.013d0 * i) ! blame
    end do ! blame
    !$omp end parallel
  else
    !$omp parallel do
    do i = 1, points
      field(i) = potential(0.013d0 * i)
    end do
  end if
  print *, sum(field)
contains
  pure real(8) function potential(x)
    real(8), intent(in) :: x
    real(8) :: r
    integer :: j
    potential = 0
    do j = 1, sources ! blame
      r = sqrt((x - position(j))**2 + 0.1d0) ! blame
      potential = potential + charge(j) * erfc(0.05d0 * r) / r ! blame
    end do ! blame
  end function
end program

program inner_loop
  implicit none
  character(8) :: faulty
  real(8) :: torque
  integer :: surface, harmonic
  call get_command_argument(1, faulty)
  torque = 0
  if (faulty == '1') then
    do surface = 1, 60
      !$omp parallel do reduction(+:torque) ! blame
      do harmonic = 1, 3
        torque = torque + integral(surface + harmonic)
      end do
    end do
  else
    !$omp parallel do reduction(+:torque)
    do surface = 1, 60
      do harmonic = 1, 3
        torque = torque + integral(surface + harmonic)
      end do
    end do
  end if
  print *, torque
contains
  real(8) function integral(seed)
    integer, intent(in) :: seed
    integer :: k
    integral = seed
    do k = 1, 100000
      integral = sqrt(integral + k)
    end do
  end function
end program

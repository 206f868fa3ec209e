program tally
  implicit none
  character(8) :: faulty
  real(8) :: total, x
  integer :: particle
  call get_command_argument(1, faulty)
  total = 0
  if (faulty == '1') then
    !$omp parallel do private(x)
    do particle = 1, 6000000
      x = sqrt(sqrt(particle + 2d0) + 2)
      !$omp atomic ! blame
      total = total + x ! blame
    end do
  else
    !$omp parallel do reduction(+:total)
    do particle = 1, 30000000
      total = total + sqrt(sqrt(particle + 2d0) + 2)
    end do
  end if
  print *, total
end program

program triples
  implicit none
  character(8) :: faulty
  real(8) :: energy
  integer :: i
  call get_command_argument(1, faulty)
  energy = 0
  if (faulty == '1') then
    !$omp parallel do schedule(static) reduction(+:energy) ! blame
    do i = 1, 460
      energy = energy + term(i)
    end do
  else
    !$omp parallel do schedule(dynamic) reduction(+:energy)
    do i = 1, 460
      energy = energy + term(i)
    end do
  end if
  print *, energy
contains
  real(8) function term(i)
    integer, intent(in) :: i
    integer :: j, k
    term = 0
    do j = 1, i
      do k = 1, j
        term = sqrt(term + k)
      end do
    end do
  end function
end program

! The marks of pascalops.h for Fortran. Iterations count from 0, and the questions are logical:
!
!     if (.not. pascal_sample(1, i - 1, n)) cycle
!
! The module holds interfaces only, so a program links nothing but -lmpascalops.
module pascalops
  use, intrinsic :: iso_c_binding, only: c_bool, c_int32_t, c_int64_t
  implicit none
  private
  public :: pascal_start, pascal_stop, pascal_paramount, pascal_sample, pascal_step, pascal_truncated

  interface pascal_start
    subroutine pascal_start_4(id) bind(c)
      import; integer(c_int32_t), value :: id
    end subroutine
    subroutine pascal_start_8(id) bind(c)
      import; integer(c_int64_t), value :: id
    end subroutine
  end interface

  interface pascal_stop
    subroutine pascal_stop_4(id) bind(c)
      import; integer(c_int32_t), value :: id
    end subroutine
    subroutine pascal_stop_8(id) bind(c)
      import; integer(c_int64_t), value :: id
    end subroutine
  end interface

  interface pascal_paramount
    subroutine pascal_paramount_444(id, paramount, total_it) bind(c)
      import; integer(c_int32_t), value :: id, paramount, total_it
    end subroutine
    subroutine pascal_paramount_448(id, paramount, total_it) bind(c)
      import; integer(c_int32_t), value :: id, paramount; integer(c_int64_t), value :: total_it
    end subroutine
    subroutine pascal_paramount_484(id, paramount, total_it) bind(c)
      import; integer(c_int32_t), value :: id, total_it; integer(c_int64_t), value :: paramount
    end subroutine
    subroutine pascal_paramount_488(id, paramount, total_it) bind(c)
      import; integer(c_int32_t), value :: id; integer(c_int64_t), value :: paramount, total_it
    end subroutine
    subroutine pascal_paramount_888(id, paramount, total_it) bind(c)
      import; integer(c_int64_t), value :: id, paramount, total_it
    end subroutine
  end interface

  interface pascal_sample
    logical(c_bool) function pascal_sample_444(id, i, total_it) bind(c)
      import; integer(c_int32_t), value :: id, i, total_it
    end function
    logical(c_bool) function pascal_sample_448(id, i, total_it) bind(c)
      import; integer(c_int32_t), value :: id, i; integer(c_int64_t), value :: total_it
    end function
    logical(c_bool) function pascal_sample_484(id, i, total_it) bind(c)
      import; integer(c_int32_t), value :: id, total_it; integer(c_int64_t), value :: i
    end function
    logical(c_bool) function pascal_sample_488(id, i, total_it) bind(c)
      import; integer(c_int32_t), value :: id; integer(c_int64_t), value :: i, total_it
    end function
    logical(c_bool) function pascal_sample_888(id, i, total_it) bind(c)
      import; integer(c_int64_t), value :: id, i, total_it
    end function
  end interface

  interface pascal_step
    logical(c_bool) function pascal_step_444(id, i, total_it) bind(c)
      import; integer(c_int32_t), value :: id, i, total_it
    end function
    logical(c_bool) function pascal_step_448(id, i, total_it) bind(c)
      import; integer(c_int32_t), value :: id, i; integer(c_int64_t), value :: total_it
    end function
    logical(c_bool) function pascal_step_484(id, i, total_it) bind(c)
      import; integer(c_int32_t), value :: id, total_it; integer(c_int64_t), value :: i
    end function
    logical(c_bool) function pascal_step_488(id, i, total_it) bind(c)
      import; integer(c_int32_t), value :: id; integer(c_int64_t), value :: i, total_it
    end function
    logical(c_bool) function pascal_step_888(id, i, total_it) bind(c)
      import; integer(c_int64_t), value :: id, i, total_it
    end function
  end interface

  interface
    logical(c_bool) function pascal_truncated() bind(c, name="pascal_truncated_logical")
      import
    end function
  end interface
end module pascalops

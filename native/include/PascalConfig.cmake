# find_package(Pascal) gives the target Pascal::pascalops, and Pascal::fortran where Fortran is on.
get_filename_component(_pascal_root "${CMAKE_CURRENT_LIST_DIR}/.." ABSOLUTE)

if(NOT TARGET Pascal::pascalops)
  add_library(Pascal::pascalops SHARED IMPORTED)
  set_target_properties(Pascal::pascalops PROPERTIES
    IMPORTED_LOCATION "${_pascal_root}/libmpascalops.so"
    INTERFACE_INCLUDE_DIRECTORIES "${_pascal_root}/include")
endif()

# A module file fits one compiler only, so it is built with the project's.
if(CMAKE_Fortran_COMPILER_LOADED AND NOT TARGET Pascal::fortran)
  add_library(pascal_fortran STATIC "${_pascal_root}/include/pascalops.f90")
  set_target_properties(pascal_fortran PROPERTIES Fortran_MODULE_DIRECTORY "${CMAKE_BINARY_DIR}/pascal-modules")
  target_include_directories(pascal_fortran PUBLIC "${CMAKE_BINARY_DIR}/pascal-modules")
  target_link_libraries(pascal_fortran PUBLIC Pascal::pascalops)
  add_library(Pascal::fortran ALIAS pascal_fortran)
endif()

cmake_minimum_required(VERSION 3.16)
project(quadrature CXX)

# pascal.command(build=...) lets CMake find this. Elsewhere, pass -DPascal_DIR="$(pytest-pascal flags --cmake-dir)".
find_package(Pascal REQUIRED)
find_package(OpenMP REQUIRED)

add_executable(quadrature quadrature.cpp)
target_link_libraries(quadrature PRIVATE Pascal::pascalops OpenMP::OpenMP_CXX)

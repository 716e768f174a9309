# Builds the library's kernels, launchers and binding for the CPU, against this folder's platform.cuh.
cmake_minimum_required(VERSION 3.26)
project(fastlinalg_emulator LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED HINTS ${Python_SITELIB}/pybind11)

set(csrc ${CMAKE_CURRENT_SOURCE_DIR}/../../csrc)
file(GLOB kernels CONFIGURE_DEPENDS ${csrc}/*/*.cu)
list(FILTER kernels EXCLUDE REGEX "csrc/cuda/")
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)

include_directories(${CMAKE_CURRENT_SOURCE_DIR} ${csrc})
# Fortified longjmp refuses to switch stacks. Misaligned vector accesses trap, as on a GPU.
add_compile_options(-O2 -march=native -fno-strict-aliasing -fno-math-errno -U_FORTIFY_SOURCE
                    -fsanitize=alignment -fsanitize-undefined-trap-on-error
                    -Wall -Wextra -Werror -Wno-unknown-pragmas -Wno-psabi)

add_library(machine SHARED machine.cpp)
target_compile_options(machine PRIVATE -O3 -fno-semantic-interposition)
pybind11_add_module(_emulator_controls NO_EXTRAS controls.cpp)
pybind11_add_module(_emulator_kernels NO_EXTRAS ${csrc}/binding/module.cpp ${kernels})
set_source_files_properties(${csrc}/binding/module.cpp PROPERTIES COMPILE_DEFINITIONS
  "FL_MODULE=_emulator_kernels;FL_BUILD=\"emulated\"")
set_source_files_properties(${csrc}/binding/module.cpp controls.cpp PROPERTIES
  COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
target_precompile_headers(_emulator_kernels PRIVATE platform.cuh)
target_link_libraries(_emulator_controls PRIVATE machine)
target_link_libraries(_emulator_kernels PRIVATE machine)

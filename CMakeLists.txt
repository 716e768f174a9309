cmake_minimum_required(VERSION 3.26)
project(torch_fastlinalg LANGUAGES CXX)

option(FASTLINALG_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 17)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_program(ccache ccache)
if(ccache)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${ccache} CACHE STRING "")
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${ccache} CACHE STRING "")
endif()
if(FASTLINALG_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Werror>")
endif()

# Both are top-level modules, so that a checkout in the working directory does not hide them.
if(NOT MSVC)
  include(cmake/cpu.cmake)
endif()
include(cmake/cuda.cmake)

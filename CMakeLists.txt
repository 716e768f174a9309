cmake_minimum_required(VERSION 3.26)
project(torch_fastlinalg LANGUAGES CXX)

option(FASTLINALG_WERROR "Treat compiler warnings as errors" OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

# nvcc comes from NVIDIA's wheels. They exist for Linux only; elsewhere the package is CPU-only.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import os, sys; print(*(os.path.join(p, 'nvidia', 'cu13') for p in sys.path), sep=';', end='')"
  OUTPUT_VARIABLE toolkit_candidates COMMAND_ERROR_IS_FATAL ANY)
find_path(toolkit bin/nvcc PATHS ${toolkit_candidates} NO_DEFAULT_PATH NO_CACHE)
if(NOT toolkit)
  message(WARNING "No nvcc wheel in the build environment: building without the CUDA kernels")
  return()
endif()

# TORCH_CUDA_ARCH_LIST in torch's numeric form, such as "8.0;9.0+PTX".
set(requested "$ENV{TORCH_CUDA_ARCH_LIST}")
if(NOT requested)
  set(requested "8.0;9.0+PTX")
endif()
string(REGEX MATCHALL "[^ ;,]+" requested "${requested}")
set(CMAKE_CUDA_ARCHITECTURES "")
foreach(entry IN LISTS requested)
  if(NOT entry MATCHES "^([0-9]+)\\.([0-9][af]?)(\\+PTX)?$")
    message(FATAL_ERROR "TORCH_CUDA_ARCH_LIST: '${entry}' is not of the form 9.0 or 9.0+PTX")
  elseif(CMAKE_MATCH_1 LESS 8)
    message(WARNING "TORCH_CUDA_ARCH_LIST: skipping ${entry}; the kernels need 8.0 or newer")
  else()
    set(architecture ${CMAKE_MATCH_1}${CMAKE_MATCH_2})
    if(CMAKE_MATCH_3)
      list(APPEND CMAKE_CUDA_ARCHITECTURES ${architecture}-virtual)
    endif()
    # Every GPU of capability 9.0 runs sm_90a, which adds the warpgroup products.
    string(REGEX REPLACE "^90$" "90a" architecture ${architecture})
    list(APPEND CMAKE_CUDA_ARCHITECTURES ${architecture}-real)
  endif()
endforeach()
if(NOT CMAKE_CUDA_ARCHITECTURES)
  message(FATAL_ERROR "TORCH_CUDA_ARCH_LIST names no architecture of 8.0 or newer")
endif()

set(CMAKE_CUDA_COMPILER ${toolkit}/bin/nvcc)
string(APPEND CMAKE_CUDA_FLAGS " -L${toolkit}/lib")
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
enable_language(CUDA)
find_package(pybind11 CONFIG REQUIRED)

# A top-level module, so that a checkout in the working directory does not hide it.
file(GLOB kernels CONFIGURE_DEPENDS csrc/*/*.cu)
pybind11_add_module(_fastlinalg_cuda NO_EXTRAS csrc/binding/module.cpp ${kernels})
target_compile_definitions(_fastlinalg_cuda PRIVATE FL_MODULE=_fastlinalg_cuda)
target_include_directories(_fastlinalg_cuda PRIVATE csrc csrc/cuda)
target_include_directories(_fastlinalg_cuda SYSTEM PRIVATE ${toolkit}/include)
target_link_directories(_fastlinalg_cuda PRIVATE ${toolkit}/lib)
if(FASTLINALG_WERROR)
  target_compile_options(_fastlinalg_cuda PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Werror>
    $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
endif()
install(TARGETS _fastlinalg_cuda DESTINATION .)

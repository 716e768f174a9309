# The CUDA kernels. nvcc is the one that CUDACXX names, or else that of NVIDIA's wheels.
if(DEFINED ENV{CUDACXX})
  find_program(nvcc $ENV{CUDACXX} REQUIRED NO_CACHE)
else()
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import os, sys; print(*(os.path.join(p, 'nvidia', 'cu13') for p in sys.path), sep=';', end='')"
    OUTPUT_VARIABLE toolkits COMMAND_ERROR_IS_FATAL ANY)
  find_program(nvcc nvcc PATHS ${toolkits} PATH_SUFFIXES bin NO_DEFAULT_PATH NO_CACHE)
  if(NOT nvcc)
    set(banner "
*** torch_fastlinalg is being built WITHOUT ITS CUDA KERNELS: there is no nvcc. ***
*** On Linux, leave pip's build isolation on, or set CUDACXX to an nvcc.        ***
")
    message(WARNING "${banner}")
    # pip hides the output of a build that succeeds.
    execute_process(COMMAND sh -c "echo \"$0\" > /dev/tty" "${banner}" ERROR_QUIET)
    return()
  endif()
  cmake_path(GET nvcc PARENT_PATH tools)
  string(APPEND CMAKE_CUDA_FLAGS " -L${tools}/../lib $ENV{CUDAFLAGS}")  # This hides CMake's own use of it.
endif()

# TORCH_CUDA_ARCH_LIST in torch's numeric form, such as "8.0;9.0+PTX", or "all".
set(requested "$ENV{TORCH_CUDA_ARCH_LIST}")
if(NOT requested)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
    OUTPUT_VARIABLE present ERROR_QUIET)
  string(REGEX MATCHALL "[^\n]+" requested "${present}")
  list(FILTER requested INCLUDE REGEX "^([89]|[1-9][0-9])\\.[0-9]$")
  list(REMOVE_DUPLICATES requested)
  if(requested)
    message(STATUS "Building for this machine's GPUs (${requested}). Set TORCH_CUDA_ARCH_LIST for others.")
  endif()
endif()
if(NOT requested OR requested STREQUAL "all")
  execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
  set(requested "8.0;8.6;9.0+PTX")
  if(known MATCHES "sm_120")
    set(requested "8.0;8.6;9.0;10.0;12.0+PTX")
  endif()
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

set(CMAKE_CUDA_COMPILER ${nvcc})
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_CUDA_STANDARD 17)
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.6)
  message(FATAL_ERROR "The kernels need CUDA 12.6 or newer, but ${nvcc} is ${CMAKE_CUDA_COMPILER_VERSION}")
endif()

file(GLOB kernels CONFIGURE_DEPENDS csrc/*/*.cu)
pybind11_add_module(_fastlinalg_cuda NO_EXTRAS csrc/binding/module.cpp ${kernels})
list(JOIN requested " " listed)
set_source_files_properties(csrc/binding/module.cpp PROPERTIES COMPILE_DEFINITIONS
  "FL_MODULE=_fastlinalg_cuda;FL_BUILD=\"for ${listed}, by nvcc ${CMAKE_CUDA_COMPILER_VERSION}\"")
target_include_directories(_fastlinalg_cuda PRIVATE csrc csrc/cuda)
target_include_directories(_fastlinalg_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
# The assembler reports each kernel that spills registers. That is no error.
target_compile_options(_fastlinalg_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=--warn-on-spills;-Xfatbin=-compress-all>")
if(FASTLINALG_WERROR)
  target_compile_options(_fastlinalg_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Xcudafe=--promote_warnings>)
endif()
install(TARGETS _fastlinalg_cuda DESTINATION .)

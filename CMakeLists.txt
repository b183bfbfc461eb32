cmake_minimum_required(VERSION 3.25)
project(pyops VERSION 0.1.0 LANGUAGES CXX)

set(PYOPS_CUDA AUTO CACHE STRING "AUTO (if nvcc is found), ON or OFF")
option(PYOPS_EMULATOR "Offer the target pyops_emulated, which runs GPU code on the host" OFF)
option(PYOPS_SANITIZE "Build with ASan and UBSan, and the fuzzer; needs Clang" OFF)
option(PYOPS_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${PYOPS_WERROR})

if(PYOPS_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(PYOPS_CUDA STREQUAL "ON" OR (PYOPS_CUDA STREQUAL "AUTO" AND CMAKE_CUDA_COMPILER))
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # The GPUs present; where there is none, Hopper, with PTX for later ones.
    execute_process(COMMAND nvidia-smi -L RESULT_VARIABLE gpu_query OUTPUT_QUIET ERROR_QUIET)
    if(gpu_query EQUAL 0)
      set(CMAKE_CUDA_ARCHITECTURES native)
    else()
      set(CMAKE_CUDA_ARCHITECTURES 90)
    endif()
  endif()
  enable_language(CUDA)
  # CMake insists on a libcudart.so, which the toolkit from PyPI lacks. Only the static one is used.
  find_library(CUDA_CUDART cudart_static HINTS ${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT}
               PATH_SUFFIXES lib64 lib)
  find_package(CUDAToolkit 12.5 REQUIRED)
endif()

include_directories(native native/include)
# As a flag, because CMake 3.25.1 knows no C++20 for nvcc.
add_compile_options(-std=c++20)
# Fused multiply-adds would make a sum depend on the instruction set and on inlining.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-ffp-contract=off>")

if(PYOPS_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -gline-tables-only
                      -fsanitize-coverage=inline-8bit-counters,pc-table
                      -fsanitize-address-outline-instrumentation)
  add_link_options(-fsanitize=address,undefined -shared-libsan)
endif()

file(GLOB host_sources CONFIGURE_DEPENDS
     native/api/*.cpp native/interop/*.cpp native/ops/*.cpp native/registry/*.cpp
     native/common/*.cpp)
add_library(pyops_host OBJECT ${host_sources})
target_compile_definitions(pyops_host PRIVATE PYOPS_VERSION="${PROJECT_VERSION}")
add_subdirectory(native/cpu)
add_subdirectory(native/cuda)
if(PYOPS_SANITIZE)
  # Only here, because clang-tidy can't read GCC's precompiled headers.
  foreach(target pyops_host pyops_cpu)
    target_precompile_headers(${target} PRIVATE <algorithm> <cmath> <functional> <memory> <mutex>
                              <optional> <ranges> <span> <string> <variant> <vector>)
  endforeach()
endif()

function(add_pyops_library name gpu_code)
  add_library(${name} SHARED ${ARGN})
  target_link_libraries(${name} PRIVATE pyops_host pyops_cpu ${gpu_code} ${CMAKE_DL_LIBS})
  target_link_options(${name} PRIVATE
                      "LINKER:--version-script=${PROJECT_SOURCE_DIR}/native/exports.map"
                      "LINKER:--no-undefined")
endfunction()

add_pyops_library(pyops pyops_cuda)
if(PYOPS_EMULATOR)
  add_subdirectory(tests/emulator emulator EXCLUDE_FROM_ALL)
endif()
if(PYOPS_SANITIZE)
  add_subdirectory(tests/fuzz fuzz)
endif()

# Every installed path is relative, because a wheel's files end up anywhere.
include(CMakePackageConfigHelpers)
write_basic_package_version_file(pyopsConfigVersion.cmake COMPATIBILITY SameMinorVersion)
configure_file(native/pyops.pc.in pyops.pc @ONLY)
install(TARGETS pyops EXPORT pyops LIBRARY DESTINATION lib INCLUDES DESTINATION include)
install(FILES native/include/pyops.h DESTINATION include)
install(EXPORT pyops NAMESPACE pyops:: FILE pyopsConfig.cmake DESTINATION lib/cmake/pyops)
install(FILES ${PROJECT_BINARY_DIR}/pyopsConfigVersion.cmake DESTINATION lib/cmake/pyops)
install(FILES ${PROJECT_BINARY_DIR}/pyops.pc DESTINATION lib/pkgconfig)

# Compiles native/cuda as host C++ against CUDA's headers, and runs it on an emulated GPU.
find_package(CUDAToolkit REQUIRED)

add_library(pyops_cuda OBJECT ${cuda_sources} blocks.cpp runtime.cpp)
set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
target_include_directories(pyops_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
# A misaligned vector access ends the process here as it would on a GPU.
target_compile_options(pyops_cuda PRIVATE -O1 -fno-strict-aliasing -Wno-unknown-pragmas
                       -Wno-maybe-uninitialized
                       -fsanitize=alignment -fno-sanitize-recover=alignment
                       -include ${CMAKE_CURRENT_SOURCE_DIR}/device.h)
target_link_options(pyops_cuda INTERFACE -fsanitize=alignment)

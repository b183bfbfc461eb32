# Compiles native/cuda as host C++ against CUDA's headers, and runs it on an emulated GPU.
find_package(CUDAToolkit REQUIRED)

add_library(pyops_emulator OBJECT ${cuda_sources} blocks.cpp runtime.cpp)
set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
target_include_directories(pyops_emulator SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(pyops_emulator PRIVATE PYOPS_CUDA_ARCHITECTURES="emulated")
# A misaligned vector access ends the process here as it would on a GPU.
target_compile_options(pyops_emulator PRIVATE -Og -fno-strict-aliasing -Wno-unknown-pragmas
                       -Wno-maybe-uninitialized
                       -fsanitize=alignment -fno-sanitize-recover=alignment)
# Every file needs it first, and parsing it is most of a small file's time.
target_precompile_headers(pyops_emulator PRIVATE device.h)
target_link_options(pyops_emulator INTERFACE -fsanitize=alignment)
set_source_files_properties(blocks.cpp PROPERTIES COMPILE_OPTIONS -O2
                            SKIP_PRECOMPILE_HEADERS ON)
# Or clang-tidy would read each file twice.
set_target_properties(pyops_emulator PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_pyops_library(pyops_emulated pyops_emulator)
set_target_properties(pyops_emulated PROPERTIES OUTPUT_NAME pyops)
if(PYOPS_SANITIZE)
  # This library is for fuzzing the GPU's tilings, so it needn't run fast.
  target_compile_options(pyops_emulator PRIVATE -O0 -w -fno-sanitize=address)
endif()

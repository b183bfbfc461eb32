file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS *.cpp *.cu)
list(FILTER cuda_sources EXCLUDE REGEX "absent\\.cpp$")
set(cuda_sources ${cuda_sources} PARENT_SCOPE)

if(CMAKE_CUDA_COMPILER_LOADED)
  add_library(pyops_cuda OBJECT ${cuda_sources})
  set_target_properties(pyops_cuda PROPERTIES CUDA_VISIBILITY_PRESET hidden)
  target_compile_options(pyops_cuda PRIVATE
                         "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>")
  target_link_libraries(pyops_cuda PUBLIC CUDA::cudart_static)
else()
  add_library(pyops_cuda OBJECT absent.cpp)
endif()
list(JOIN CMAKE_CUDA_ARCHITECTURES "," architectures)
set_source_files_properties(runtime.cpp PROPERTIES COMPILE_DEFINITIONS
                            PYOPS_CUDA_ARCHITECTURES="${architectures}")

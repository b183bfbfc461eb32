find_package(OpenMP REQUIRED COMPONENTS CXX)

file(GLOB cpu_sources CONFIGURE_DEPENDS *.cpp copy/*.cpp pool/*.cpp)
add_library(pyops_cpu OBJECT ${cpu_sources})
target_link_libraries(pyops_cpu PUBLIC OpenMP::OpenMP_CXX)

# Compiles simd/ once more, in the namespace pyops::cpu::<level>.
#
# Inline code from shared headers is compiled at every level under one name, and the linker keeps
# the first copy it meets. Archives come after all objects, so as long as levels are added from the
# lowest up, no code calls a copy that needs more of the CPU than it does itself.
file(GLOB simd_sources CONFIGURE_DEPENDS simd/*.cpp)
function(add_simd_level level)
  add_library(pyops_${level} STATIC ${simd_sources})
  target_compile_definitions(pyops_${level} PRIVATE PYOPS_LEVEL=${level})
  # Vectors wider than a register are passed only within one level, so their ABI doesn't matter.
  target_compile_options(pyops_${level} PRIVATE -Wno-psabi ${ARGN})
  if(PYOPS_SANITIZE)
    # These unrolled loops are slow to compile, and ASan catches what the three checks would.
    target_compile_options(pyops_${level} PRIVATE -fno-sanitize=null,object-size,pointer-overflow)
  endif()
  target_link_libraries(pyops_cpu INTERFACE pyops_${level})
endfunction()

if(simd_sources)
  add_simd_level(baseline)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    add_simd_level(avx2 -march=x86-64-v3)
    add_simd_level(avx512 -march=x86-64-v4)
    if(PYOPS_SANITIZE)
      # The slowest level to compile, and only the faster hosts run it.
      target_compile_options(pyops_avx512 PRIVATE -O0)
    endif()
    # Or clang-tidy would read each file three times.
    set_target_properties(pyops_baseline pyops_avx2 PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endif()
endif()

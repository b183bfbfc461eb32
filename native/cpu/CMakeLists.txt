find_package(OpenMP REQUIRED COMPONENTS CXX)

file(GLOB cpu_sources CONFIGURE_DEPENDS *.cpp)
add_library(pyops_cpu OBJECT ${cpu_sources})
target_link_libraries(pyops_cpu PUBLIC OpenMP::OpenMP_CXX)
target_link_libraries(pyops PRIVATE pyops_cpu)

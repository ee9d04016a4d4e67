add_executable(kiln_bench main.c workloads.c)
target_link_libraries(kiln_bench PRIVATE kiln)

add_subdirectory(emulator)
add_subdirectory(export)
add_subdirectory(toolkit)

# Kiln finds the libraries that these have loaded already.
add_library(cuda_caller INTERFACE)
target_link_libraries(cuda_caller INTERFACE -Wl,--push-state,--no-as-needed emulated_driver emulated_cublas -Wl,--pop-state)
target_link_libraries(test_cuda_bindings PRIVATE cuda_caller)
target_link_libraries(test_cuda_sessions PRIVATE cuda_caller)

target_sources(test_cuda_commands PRIVATE ../cli/shell.c)
add_dependencies(test_cuda_commands kiln_cli cuda_emulator)

# A test that finds the emulator in place of NVIDIA's libraries, and whose harness compiles for the GPU.
function(add_emulated_test name)
    add_test(NAME ${name} COMMAND ${ARGN})
    set_tests_properties(${name} PROPERTIES TIMEOUT 7200 ENVIRONMENT_MODIFICATION
                         "LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}/emulator;KILN_TEST_DEVICE=set:cuda")
endfunction()

foreach(name decisions kernels runs)
    add_executable(cuda_${name} ${name}.c)
    target_link_libraries(cuda_${name} PRIVATE test_support)
    add_dependencies(cuda_${name} cuda_emulator)
    add_emulated_test(cuda_${name} cuda_${name})
endforeach()
foreach(name decisions runs)
    target_link_libraries(cuda_${name} PRIVATE emulated_driver)
    target_compile_definitions(cuda_${name} PRIVATE BUILD_DIR="${PROJECT_BINARY_DIR}")
endforeach()

# With the driver of CUDA 12.2, which needs a cuBLAS of its time.
set(cuda_12 ${CMAKE_CURRENT_BINARY_DIR}/cuda_12)
file(MAKE_DIRECTORY ${cuda_12})
file(CREATE_LINK ../emulator/libcublas.so.13 ${cuda_12}/libcublas.so.12 SYMBOLIC)
add_emulated_test(cuda_decisions_on_the_host cuda_decisions 12020)
set_property(TEST cuda_decisions_on_the_host APPEND PROPERTY ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${cuda_12})

add_emulated_test(cuda_random_graphs $<TARGET_FILE:random_graphs> 0 400)
if(NOT KILN_SANITIZE) # there the random graphs above and the kernels reach the same code, in less time
    foreach(table algebra elementwise nn structure)
        add_emulated_test(cuda_rows_${table} $<TARGET_FILE:rows_${table}>)
        add_emulated_test(cuda_rows_${table}_full $<TARGET_FILE:rows_${table}> --full CONFIGURATIONS long)
    endforeach()
    foreach(name casts elementary exact_results magnitudes op_values ops_with_lengths sorting large_algebra quantized_ops
            byte_products nn_values random_ops convolutions masks modes control_flow derivatives vmap nesting)
        add_emulated_test(cuda_${name} $<TARGET_FILE:test_${name}>)
    endforeach()
    add_emulated_test(cuda_random_graphs_from_400 $<TARGET_FILE:random_graphs> 400 2300)
    add_emulated_test(cuda_random_graphs_from_2700 $<TARGET_FILE:random_graphs> 2700 2300)
endif()
add_emulated_test(cuda_random_lengths $<TARGET_FILE:random_graphs> --lengths 0 150)
add_emulated_test(cuda_random_graphs_from_5000 $<TARGET_FILE:random_graphs> 5000 10000 CONFIGURATIONS long)
add_emulated_test(cuda_random_lengths_from_150 $<TARGET_FILE:random_graphs> --lengths 150 3000 CONFIGURATIONS long)

add_test(NAME gpu_benchmark_dry_run CONFIGURATIONS long COMMAND python3 -B ${PROJECT_SOURCE_DIR}/bench/peers/gpu.py --tests
         --seconds 3000 --dry-run $<TARGET_FILE_DIR:emulated_driver>)
set_tests_properties(gpu_benchmark_dry_run PROPERTIES TIMEOUT 3600 ENVIRONMENT KILN_BUILD=${PROJECT_BINARY_DIR}
                     FAIL_REGULAR_EXPRESSION "out of time|did not work")

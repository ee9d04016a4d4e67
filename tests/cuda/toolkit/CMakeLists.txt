# Checks against NVIDIA's toolkit, which need no GPU. Without it they are skipped. CUDAToolkit_ROOT names another one.
if(KILN_SANITIZE) # they would be the same
    return()
endif()
set_property(DIRECTORY PROPERTY LABELS cuda)
find_package(CUDAToolkit QUIET)
find_program(PTXAS ptxas PATHS ${CUDAToolkit_BIN_DIR} NO_DEFAULT_PATH)

add_executable(write_ptx write_ptx.c ${PROJECT_SOURCE_DIR}/bench/workloads.c)
target_include_directories(write_ptx PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(write_ptx PRIVATE kiln m)

function(add_toolkit_test name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "NEEDS;COMMAND;CONFIGURATIONS")
    foreach(part ${arg_NEEDS})
        if(NOT ${part})
            set(arg_COMMAND sh -c "echo 'no CUDA toolkit was found: ${part} is not set' && exit 77")
        endif()
    endforeach()
    add_test(NAME ${name} COMMAND ${arg_COMMAND} CONFIGURATIONS ${arg_CONFIGURATIONS})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 3600
                         ENVIRONMENT "PTXAS=${PTXAS};EMULATOR=$<TARGET_FILE_DIR:emulated_driver>")
endfunction()

list(TRANSFORM CUDAToolkit_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE toolkit_includes)
add_toolkit_test(cuda_declarations NEEDS CUDA_cuda_driver_LIBRARY CUDA_cublas_LIBRARY
                 COMMAND c++ -std=c++17 -I${PROJECT_SOURCE_DIR} ${toolkit_includes} ${CMAKE_CURRENT_SOURCE_DIR}/declarations.cpp
                         ${CUDA_cuda_driver_LIBRARY} ${CUDA_cublas_LIBRARY} -Wl,--allow-shlib-undefined -o declarations)

add_toolkit_test(cuda_stub_is_named NEEDS CUDA_cuda_driver_LIBRARY
                 COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_stub.sh ${CUDA_cuda_driver_LIBRARY} $<TARGET_FILE:random_graphs>)

set(assemble ${Python_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/assemble.py)
add_toolkit_test(ptxas_workloads NEEDS PTXAS COMMAND ${assemble} --no-spills sm_75,sm_87,sm_90 $<TARGET_FILE:write_ptx>)
add_toolkit_test(ptxas_random_graphs NEEDS PTXAS COMMAND ${assemble} sm_90 $<TARGET_FILE:random_graphs> 0 60)
add_toolkit_test(ptxas_decisions NEEDS PTXAS COMMAND ${assemble} sm_75,sm_90 $<TARGET_FILE:cuda_decisions>)
add_toolkit_test(ptxas_workloads_on_others NEEDS PTXAS CONFIGURATIONS long
                 COMMAND ${assemble} --no-spills sm_80,sm_89,sm_100,sm_120 $<TARGET_FILE:write_ptx>)
add_toolkit_test(ptxas_random_graphs_from_60 NEEDS PTXAS CONFIGURATIONS long
                 COMMAND ${assemble} sm_75,sm_90 $<TARGET_FILE:random_graphs> 60 1500)
add_toolkit_test(ptxas_random_lengths NEEDS PTXAS CONFIGURATIONS long
                 COMMAND ${assemble} sm_87 $<TARGET_FILE:random_graphs> --lengths 0 300)
foreach(table algebra elementwise nn structure)
    add_toolkit_test(ptxas_rows_${table} NEEDS PTXAS CONFIGURATIONS long COMMAND ${assemble} sm_90 $<TARGET_FILE:rows_${table}>)
endforeach()

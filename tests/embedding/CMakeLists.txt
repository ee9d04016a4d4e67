add_library(workloads STATIC workloads.c)
target_link_libraries(workloads PUBLIC test_support)
foreach(test test_concurrent_use test_failed_allocations test_forks test_host_settings test_steady_memory)
    target_link_libraries(${test} PRIVATE workloads)
endforeach()

# Every table of ops goes into the one program, each under its file's name.
file(GLOB tables CONFIGURE_DEPENDS ../ops/rows_*.c)
add_library(all_rows OBJECT ${tables} ../ops/operands.c)
target_link_libraries(all_rows PRIVATE test_support)
foreach(table ${tables})
    get_filename_component(name ${table} NAME_WE)
    set_source_files_properties(${table} PROPERTIES COMPILE_DEFINITIONS op_rows=${name})
endforeach()
target_sources(test_failed_allocations PRIVATE failures.c $<TARGET_OBJECTS:all_rows>)
add_test(NAME failed_allocations_deep COMMAND test_failed_allocations --deep CONFIGURATIONS long)
set_tests_properties(failed_allocations_deep PROPERTIES TIMEOUT 3600)

add_executable(locales locales.c)
target_compile_definitions(locales PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}" BUILD_DIR="${PROJECT_BINARY_DIR}")
target_link_libraries(locales PRIVATE workloads)
add_dependencies(locales kiln_cli)
add_dependencies(test_names kiln_cli)
add_test(NAME locales COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/with_turkish_locale.sh $<TARGET_FILE:locales>)

# The argument is the number of random graphs.
add_test(NAME graph_files_in_a_locale
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/with_turkish_locale.sh $<TARGET_FILE:test_graph_files> 5)

get_property(openblas_names SOURCE ${PROJECT_SOURCE_DIR}/runtime/blas.c DIRECTORY ${PROJECT_SOURCE_DIR} PROPERTY COMPILE_DEFINITIONS)
target_compile_definitions(test_openblas PRIVATE ${openblas_names})
target_sources(test_foreign_code PRIVATE ../cli/shell.c)

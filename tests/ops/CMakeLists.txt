# Each rows_NAME.c is a table of ops (see table.h) and becomes a program.
add_library(op_table STATIC table.c operands.c differences.c lengths.c)
target_link_libraries(op_table PUBLIC test_support)
file(GLOB tables CONFIGURE_DEPENDS rows_*.c)
foreach(source ${tables})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE op_table)
    add_test(NAME ${name} COMMAND ${name})
    add_test(NAME ${name}_full COMMAND ${name} --full CONFIGURATIONS long)
    set_tests_properties(${name}_full PROPERTIES TIMEOUT 3600)
endforeach()

add_test(NAME op_reference COMMAND python3 ${PROJECT_SOURCE_DIR}/docs/write_ops.py --check)
add_test(NAME complex_fit COMMAND complex_fit) # the example fails unless it recovers the true values

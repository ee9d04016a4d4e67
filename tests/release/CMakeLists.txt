# What a release has promised. The interface is checked by being compiled.
add_library(released_interface OBJECT functions.c layouts.c)
target_link_libraries(released_interface PRIVATE kiln)
add_test(NAME released_symbols
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.sh $<TARGET_FILE:kiln> $<TARGET_FILE:kiln_runtime>)
add_test(NAME released_flags COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_flags.sh $<TARGET_FILE:kiln_cli>)

target_sources(test_stored_files PRIVATE ../cli/shell.c)
target_compile_definitions(test_stored_files PRIVATE C_COMPILER="${CMAKE_C_COMPILER}")
add_dependencies(test_stored_files kiln_cli)

set(c_command ${CMAKE_C_COMPILER})
if(KILN_SANITIZE)
    string(APPEND c_command " -fsanitize=${KILN_SANITIZE}")
endif()
target_compile_definitions(test_stored_checkpoints PRIVATE C_COMMAND="${c_command}")
add_dependencies(test_stored_checkpoints kiln_runtime)

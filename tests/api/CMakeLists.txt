list(TRANSFORM public_includes PREPEND -I OUTPUT_VARIABLE include_flags)
add_test(NAME operands COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_operands.sh ${CMAKE_C_COMPILER} ${include_flags})

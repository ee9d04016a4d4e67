set(steps ${generator})
list(FILTER steps EXCLUDE REGEX "/main\\.c$")
target_sources(test_graph_files PRIVATE ${steps})
target_sources(test_guarded_commands PRIVATE ../cli/shell.c)
add_dependencies(test_guarded_commands kiln_cli)

# The argument is the number of random graphs.
add_test(NAME many_graph_files COMMAND test_graph_files 5000 CONFIGURATIONS long)

add_executable(convert_tensors convert.c)
target_link_libraries(convert_tensors PRIVATE kiln)
add_test(NAME tensor_file_peers COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/peers.py $<TARGET_FILE:convert_tensors>
         CONFIGURATIONS long)

add_executable(decode_blocks decode_blocks.c)
target_link_libraries(decode_blocks PRIVATE kiln)
add_test(NAME gguf_peer CONFIGURATIONS long
         COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/gguf_peer.py $<TARGET_FILE:convert_tensors> $<TARGET_FILE:decode_blocks>)

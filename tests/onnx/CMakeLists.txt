add_test(NAME onnx_drawn_cases COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/drawn_cases.sh $<TARGET_FILE:kiln_cli> drawn 1 12
         CONFIGURATIONS long)

# fuzz.sh links it; it is compiled here so that it keeps up with the API and is linted.
add_library(onnx_fuzz_target OBJECT fuzz.c)
target_link_libraries(onnx_fuzz_target PRIVATE kiln)

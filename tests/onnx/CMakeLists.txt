add_test(NAME onnx_drawn_cases COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/drawn_cases.sh $<TARGET_FILE:kiln_cli> drawn 1 12
         CONFIGURATIONS long)
add_test(NAME onnx_drawn_cases_with_ranges CONFIGURATIONS long COMMAND bash -c
         "python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/with_ranges.py $<TARGET_FILE:kiln> fused drawn/*")
set_tests_properties(onnx_drawn_cases PROPERTIES FIXTURES_SETUP drawn)
set_tests_properties(onnx_drawn_cases_with_ranges PROPERTIES FIXTURES_REQUIRED drawn TIMEOUT 3600)
add_test(NAME onnx_quantize_models COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/quantize_models.py
         $<TARGET_FILE:kiln_cli> CONFIGURATIONS long)

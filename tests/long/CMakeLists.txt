add_test(NAME random_models COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/random_models.py 0 300 CONFIGURATIONS long)
set_tests_properties(random_models PROPERTIES ENVIRONMENT KILN_LIBRARY=$<TARGET_FILE:kiln> TIMEOUT 7200)

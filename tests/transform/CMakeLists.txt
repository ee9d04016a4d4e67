add_test(NAME test_nesting_deeper COMMAND test_nesting --long CONFIGURATIONS long)
set_tests_properties(test_nesting_deeper PROPERTIES TIMEOUT 3600)

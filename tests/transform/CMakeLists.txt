add_test(NAME test_nesting_deeper COMMAND test_nesting --long CONFIGURATIONS long)
set_tests_properties(test_nesting_deeper PROPERTIES TIMEOUT 3600)

# The examples have to reach their goals. Guessing has a squared error of 0.17 in the first; u starts at 1 in the second.
add_test(NAME train_lstm COMMAND train_lstm)
add_test(NAME physics_informed COMMAND physics_informed)
set_tests_properties(train_lstm PROPERTIES PASS_REGULAR_EXPRESSION "on new sequences: 0\\.00")
set_tests_properties(physics_informed PROPERTIES PASS_REGULAR_EXPRESSION "from the exact solution: 0\\.00")
set_tests_properties(train_lstm physics_informed PROPERTIES FAIL_REGULAR_EXPRESSION "Sanitizer|runtime error")

file(GLOB steps CONFIGURE_DEPENDS ../random/*_steps.c)
add_executable(random_rules random_rules.c ../random/generator.c ${steps})
target_link_libraries(random_rules PRIVATE test_support)
add_test(NAME random_rules COMMAND random_rules 0 200)
add_test(NAME random_rules_from_1000 COMMAND random_rules 1000 3000 CONFIGURATIONS long)

add_test(NAME convnet_accuracy COMMAND convnet CONFIGURATIONS long)
set_tests_properties(convnet_accuracy PROPERTIES PASS_REGULAR_EXPRESSION "test accuracy: 0\\.9" TIMEOUT 1800)

add_executable(train_lstm train.c)
target_link_libraries(train_lstm PRIVATE kiln example_support)

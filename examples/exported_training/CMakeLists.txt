add_executable(export_classifier export.c classifier.c)
target_link_libraries(export_classifier PRIVATE kiln)
add_custom_command(OUTPUT fashion.o fashion.h COMMAND export_classifier fashion.o DEPENDS export_classifier)

add_executable(train_exported train.c with_export.c fashion.o fashion.h) # and no library but libc
target_include_directories(train_exported PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

add_executable(train_jit train.c with_jit.c classifier.c)
target_link_libraries(train_jit PRIVATE kiln)

add_test(NAME exported_training COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/compare.sh ${CMAKE_CURRENT_BINARY_DIR} CONFIGURATIONS long)

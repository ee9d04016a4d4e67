add_executable(autoencoder train.c)
target_link_libraries(autoencoder PRIVATE kiln m)

# A build runs one step of training, for a header to compile draw.c against. The test links it to a trained decoder.
add_custom_command(OUTPUT decoder.o decoder.h COMMAND ${CMAKE_COMMAND} -E rm -f run.safetensors COMMAND autoencoder 1
                   DEPENDS autoencoder)
add_executable(draw_bumps draw.c decoder.o decoder.h)
target_include_directories(draw_bumps PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

add_test(NAME tutorial COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${PROJECT_SOURCE_DIR} $<TARGET_FILE:autoencoder>
                               ${CMAKE_C_COMPILER})

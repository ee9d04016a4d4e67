add_executable(export_cartpole export.c)
target_link_libraries(export_cartpole PRIVATE kiln)
add_custom_command(OUTPUT cartpole.o cartpole.h COMMAND export_cartpole cartpole.o DEPENDS export_cartpole)

add_executable(swing_up swing_up.c cartpole.o cartpole.h)
target_include_directories(swing_up PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(swing_up PRIVATE m)

add_test(NAME swing_up COMMAND swing_up)

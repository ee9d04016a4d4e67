add_custom_command(OUTPUT cartpole.o cartpole.h COMMAND export_cartpole cartpole.o DEPENDS export_cartpole)
add_library(cartpole_timer MODULE timer.c cartpole.o cartpole.h)
target_include_directories(cartpole_timer PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
set_target_properties(cartpole_timer PROPERTIES C_VISIBILITY_PRESET default)

# The example's cost, derivatives and plan against JAX.
add_test(NAME cartpole_against_jax
         COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/compare.py --build ${PROJECT_BINARY_DIR} --check
         CONFIGURATIONS long)

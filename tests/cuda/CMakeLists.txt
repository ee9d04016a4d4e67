add_subdirectory(emulator)

# Kiln finds the libraries that these have loaded already.
add_library(cuda_caller INTERFACE)
target_link_libraries(cuda_caller INTERFACE -Wl,--push-state,--no-as-needed emulated_driver emulated_cublas -Wl,--pop-state)
target_link_libraries(test_cuda_bindings PRIVATE cuda_caller)
target_link_libraries(test_cuda_sessions PRIVATE cuda_caller)

target_sources(test_cuda_commands PRIVATE ../cli/shell.c)
add_dependencies(test_cuda_commands kiln_cli cuda_emulator)

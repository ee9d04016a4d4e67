set_property(DIRECTORY PROPERTY LABELS cuda)

set(exported)
foreach(model cell counter frozen mlp outside wide)
    list(APPEND exported ${model}.o ${model}.h)
endforeach()
add_executable(make_cuda_models make_models.c)
target_link_libraries(make_cuda_models PRIVATE kiln_objects)
add_custom_command(OUTPUT ${exported} counter.safetensors rows.kiln COMMAND make_cuda_models DEPENDS make_cuda_models)
add_custom_target(cuda_models DEPENDS rows.kiln) # so that only one target runs that command
kiln_add_model(rows MODEL ${CMAKE_CURRENT_BINARY_DIR}/rows.kiln DEVICE cuda)
add_dependencies(rows cuda_models)

add_executable(linked_cuda_models linked_models.c ${exported})
target_include_directories(linked_cuda_models PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(linked_cuda_models PRIVATE MODEL_DIR="${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(linked_cuda_models PRIVATE test_support emulated_driver rows)
add_dependencies(linked_cuda_models cuda_emulator)
add_test(NAME linked_cuda_models COMMAND linked_cuda_models)

add_executable(cuda_headers headers.c)
target_link_libraries(cuda_headers PRIVATE test_support)
add_dependencies(cuda_headers cuda_emulator)
add_test(NAME cuda_headers COMMAND cuda_headers)
set_tests_properties(linked_cuda_models cuda_headers PROPERTIES
                     ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:emulated_driver>)

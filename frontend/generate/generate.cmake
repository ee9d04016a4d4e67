# Runs the generator, and again whenever it or a public header changes. Any Python from 3.10 will do, without packages.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
file(GLOB generator_inputs CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.py ${CMAKE_CURRENT_LIST_DIR}/*.in
     ${PROJECT_SOURCE_DIR}/frontend/include/kiln/*.h ${PROJECT_SOURCE_DIR}/runtime/include/kiln/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${generator_inputs})
set(generator ${Python_EXECUTABLE} -B ${CMAKE_CURRENT_LIST_DIR}/generate.py)
execute_process(COMMAND ${generator} headers ${PROJECT_BINARY_DIR}/include/kiln COMMAND_ERROR_IS_FATAL ANY)

# An export for CUDA carries these headers as text.
set(cuda_headers image driver module steps decisions instance arguments run model)
list(TRANSFORM cuda_headers REPLACE .+ ${PROJECT_SOURCE_DIR}/runtime/cuda/\\0.h)
set(cuda_text ${PROJECT_BINARY_DIR}/generated/cuda_text.inc)
add_custom_command(OUTPUT ${cuda_text} DEPENDS ${CMAKE_CURRENT_LIST_DIR}/cuda_text.py ${cuda_headers} VERBATIM
                   COMMAND ${Python_EXECUTABLE} -B ${CMAKE_CURRENT_LIST_DIR}/cuda_text.py ${cuda_text} ${cuda_headers})

# A project that uses Kiln: from a git URL if KILN_GIT_URL is set, else the installed package.
cmake_minimum_required(VERSION 3.22)
project(consumer C)

if(KILN_GIT_URL)
    include(FetchContent)
    FetchContent_Declare(kiln GIT_REPOSITORY ${KILN_GIT_URL} GIT_TAG main)
    FetchContent_MakeAvailable(kiln)
elseif(PROJECT_IS_TOP_LEVEL)
    find_package(kiln 1 REQUIRED)
endif()

# This one compiles a model and runs it; given a path, it saves the model too.
add_executable(consumer_jit jit.c)
target_link_libraries(consumer_jit PRIVATE kiln::kiln)
set(model ${CMAKE_CURRENT_BINARY_DIR}/affine.kiln)
add_custom_command(OUTPUT ${model} COMMAND consumer_jit ${model} DEPENDS consumer_jit VERBATIM)

# This one has the model compiled into it, and takes only the thread pool from Kiln.
kiln_add_model(affine MODEL ${model} ENTRIES pair=${model},batch=2)
add_executable(consumer_exported exported.c)
target_link_libraries(consumer_exported PRIVATE affine kiln::runtime_static)
target_link_options(consumer_exported PRIVATE LINKER:--as-needed)

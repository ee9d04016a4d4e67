# A project that is built for another machine, with the host's Kiln.
cmake_minimum_required(VERSION 3.22)
project(cross C)
find_package(kiln 1 REQUIRED)

if(CMAKE_SYSTEM_NAME STREQUAL Generic)
    kiln_add_model(affine MODEL ${MODEL} TRIPLE thumbv7em-none-eabihf CPU cortex-m7+nofp.dp EMBED_WEIGHTS)
else()
    kiln_add_model(affine MODEL ${MODEL})
    add_executable(threaded threaded.c)
    target_link_libraries(threaded PRIVATE affine)
endif()

# Stand-ins for NVIDIA's driver and cuBLAS. Tests put this folder's build directory in LD_LIBRARY_PATH.
include(CheckCCompilerFlag)
check_c_compiler_flag(-march=native HAS_MARCH_NATIVE)
check_c_compiler_flag(-mprefer-vector-width=512 HAS_WIDE_VECTORS)

file(GLOB driver_sources CONFIGURE_DEPENDS driver/*.c ptx/*.c)
add_library(emulated_driver SHARED ${driver_sources})
set_target_properties(emulated_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

add_library(emulated_cublas SHARED cublas.c)
set_target_properties(emulated_cublas PROPERTIES OUTPUT_NAME cublas SOVERSION 13)
target_link_libraries(emulated_cublas PRIVATE emulated_driver)

# They are fast in every kind of build, and their counters outlive a dlclose.
foreach(library emulated_driver emulated_cublas)
    target_include_directories(${library} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
    target_compile_options(${library} PRIVATE -O2 -fno-sanitize=all -fopenmp-simd -fno-math-errno -fno-trapping-math
                           $<$<BOOL:${HAS_MARCH_NATIVE}>:-march=native> $<$<BOOL:${HAS_WIDE_VECTORS}>:-mprefer-vector-width=512>
                           $<$<C_COMPILER_ID:Clang>:-Wno-pass-failed>)
    target_link_options(${library} PRIVATE -fno-sanitize=all LINKER:-z,nodelete LINKER:-Bsymbolic LINKER:-z,defs)
    target_link_libraries(${library} PRIVATE Threads::Threads m)
endforeach()

add_custom_target(cuda_emulator DEPENDS emulated_driver emulated_cublas)

# An RPATH, unlike a RUNPATH, wins over a real driver in LD_LIBRARY_PATH.
file(GLOB self_test CONFIGURE_DEPENDS self_test/*.c)
target_sources(test_emulator PRIVATE ${self_test})
target_link_libraries(test_emulator PRIVATE emulated_driver emulated_cublas)
target_link_options(test_emulator PRIVATE LINKER:--disable-new-dtags)

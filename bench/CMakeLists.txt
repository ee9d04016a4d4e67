add_executable(kiln_bench main.c ceiling.c engine.c gpu.c lengths.c serve.c workloads.c)
set_source_files_properties(ceiling.c PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")
target_link_libraries(kiln_bench PRIVATE kiln m ${CMAKE_DL_LIBS})
add_library(hide_avx512 MODULE hide_avx512.c)
add_dependencies(kiln_bench hide_avx512)

# What peers/gpu.py runs, and for archive/pack.py, the libraries that those open.
add_custom_target(gpu_programs)
add_dependencies(gpu_programs kiln_bench random_graphs cuda_kernels rows_algebra rows_elementwise rows_nn rows_structure)
file(WRITE ${PROJECT_BINARY_DIR}/opened.json
     "{\"${LLVM_OPENED}\": \"${llvm_libfiles}\", \"${OPENBLAS_OPENED}\": \"${openblas_file}\"}\n")

file(GLOB projects CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(project ${projects})
    get_filename_component(folder ${project} DIRECTORY)
    add_subdirectory(${folder})
endforeach()

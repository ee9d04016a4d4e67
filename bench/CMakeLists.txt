add_executable(kiln_bench main.c ceiling.c engine.c serve.c workloads.c)
set_source_files_properties(ceiling.c PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")
target_link_libraries(kiln_bench PRIVATE kiln m)

file(GLOB projects CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(project ${projects})
    get_filename_component(folder ${project} DIRECTORY)
    add_subdirectory(${folder})
endforeach()

add_executable(kiln_bench main.c workloads.c)
target_link_libraries(kiln_bench PRIVATE kiln)

file(GLOB projects CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(project ${projects})
    get_filename_component(folder ${project} DIRECTORY)
    add_subdirectory(${folder})
endforeach()

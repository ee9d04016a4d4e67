if(KILN_INSTALL AND NOT KILN_SANITIZE)
    foreach(way installed deb fetched cross)
        add_test(NAME consumer_${way} CONFIGURATIONS long
                 COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_consumer.sh ${way} ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
        set_tests_properties(consumer_${way} PROPERTIES RESOURCE_LOCK install_manifest)
    endforeach()
    add_test(NAME home_install
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_home_install.sh ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
    set_tests_properties(home_install PROPERTIES RESOURCE_LOCK install_manifest)
endif()

# The consumer's sources are also built here, so that the compiler's warnings and the linter see them.
add_subdirectory(consumer)
add_test(NAME consumer_in_tree COMMAND consumer_exported)
add_executable(consumer_threaded cross/threaded.c)
target_link_libraries(consumer_threaded PRIVATE affine Threads::Threads)
add_test(NAME consumer_threaded COMMAND consumer_threaded)

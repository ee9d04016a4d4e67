pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# The tests reach into the compiler, so they link its objects and not the shared library.
file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support})
target_link_libraries(test_support PUBLIC kiln_objects PkgConfig::CMOCKA)

# Each test_NAME.c is a program, labelled with its folder. Those under long/ run only in `ctest -C long`.
file(GLOB_RECURSE programs CONFIGURE_DEPENDS test_*.c)
foreach(source ${programs})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support)
    target_compile_definitions(${name} PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}" BUILD_DIR="${PROJECT_BINARY_DIR}")
    if(source MATCHES "/tests/long/")
        add_test(NAME ${name} COMMAND ${name} CONFIGURATIONS long)
    else()
        add_test(NAME ${name} COMMAND ${name})
    endif()
    file(RELATIVE_PATH folder ${CMAKE_CURRENT_SOURCE_DIR} ${source})
    string(REGEX REPLACE "/.*" "" folder ${folder})
    set_tests_properties(${name} PROPERTIES LABELS ${folder})
endforeach()

file(GLOB generator CONFIGURE_DEPENDS random/*.c)
add_executable(random_graphs ${generator})
target_link_libraries(random_graphs PRIVATE test_support)
add_test(NAME random_graphs COMMAND random_graphs 0 400)
set_tests_properties(random_graphs PROPERTIES LABELS random)
foreach(first 1000 11000)
    add_test(NAME random_graphs_from_${first} COMMAND random_graphs ${first} 10000 CONFIGURATIONS long)
    set_tests_properties(random_graphs_from_${first} PROPERTIES TIMEOUT 7200)
endforeach()

add_test(NAME layers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_layers.sh ${PROJECT_SOURCE_DIR})
add_test(NAME readme COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_readme.sh ${PROJECT_SOURCE_DIR} $<TARGET_FILE:line_fit>)

# A folder with tests that are more than one C file brings its own rules.
file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
    get_filename_component(folder ${suite} DIRECTORY)
    add_subdirectory(${folder})
endforeach()

enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
add_compile_options(-Wpedantic -Wshadow -O0 -g0) # the layer only forwards calls, and optimising it takes long

add_executable(test_cpp test_cpp.cpp)
target_link_libraries(test_cpp PRIVATE kiln PkgConfig::CMOCKA)
target_compile_definitions(test_cpp PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_test(NAME test_cpp COMMAND test_cpp)

add_executable(cuda_from_cpp ../cuda/from_cpp.cpp)
target_link_libraries(cuda_from_cpp PRIVATE kiln cuda_caller PkgConfig::CMOCKA)
target_include_directories(cuda_from_cpp SYSTEM PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(cuda_from_cpp PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_test(NAME cuda_from_cpp COMMAND cuda_from_cpp)

# Each block of C++ in the manual is a whole program: manual_1, manual_2 and so on.
set(count 0)
foreach(page cpp fine-tuning)
    set(path ${PROJECT_SOURCE_DIR}/docs/${page}.md)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
    file(READ ${path} rest)
    while(rest MATCHES "```cpp\n([^`]*)```(.*)")
        set(program "${CMAKE_MATCH_1}")
        set(rest "${CMAKE_MATCH_2}")
        math(EXPR count "${count} + 1")
        file(CONFIGURE OUTPUT manual_${count}.cpp CONTENT "@program@" @ONLY)
        add_executable(manual_${count} ${CMAKE_CURRENT_BINARY_DIR}/manual_${count}.cpp)
        target_link_libraries(manual_${count} PRIVATE kiln Threads::Threads)
    endwhile()
endforeach()
add_test(NAME manual_fit COMMAND manual_1)
set_tests_properties(manual_fit PROPERTIES PASS_REGULAR_EXPRESSION "^loss 0.0000\n$")

configure_file(${PROJECT_SOURCE_DIR}/examples/line_fit.c readme.cpp COPYONLY)
add_library(readme_as_cpp OBJECT ${CMAKE_CURRENT_BINARY_DIR}/readme.cpp)
target_link_libraries(readme_as_cpp PRIVATE kiln)

find_program(CLANG_CXX NAMES clang++-${llvm_major} clang++)
if(CLANG_CXX AND NOT KILN_SANITIZE)
    list(TRANSFORM public_includes PREPEND -I OUTPUT_VARIABLE include_flags)
    add_test(NAME cpp_with_clang
             COMMAND ${CLANG_CXX} -std=c++17 -fsyntax-only -Wall -Wextra -Wpedantic -Werror ${include_flags} ${CMOCKA_CFLAGS}
                     "-DSOURCE_DIR=\"\"" ${CMAKE_CURRENT_SOURCE_DIR}/test_cpp.cpp)
endif()

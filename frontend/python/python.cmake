# The Python package, if Python has its headers and cffi. It works in place, from python/ in the build folder; under pip,
# which sets SKBUILD, it is also installed, with the library and the program inside it.
find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
    execute_process(COMMAND ${Python_EXECUTABLE} -c "import cffi" RESULT_VARIABLE lacks_cffi OUTPUT_QUIET ERROR_QUIET)
endif()
if(NOT Python_FOUND OR lacks_cffi)
    set(reason "The Python package needs Python 3.11 or later, with its headers (python3-dev) and cffi")
    if(SKBUILD)
        message(FATAL_ERROR "${reason}.")
    endif()
    message(STATUS "${reason}, and is left out.")
    return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/kiln)
file(GLOB modules CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/kiln/*.py ${CMAKE_CURRENT_LIST_DIR}/kiln/py.typed)
file(MAKE_DIRECTORY ${package})
foreach(module ${modules})
    get_filename_component(name ${module} NAME)
    file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
endforeach()

set(generated ${package}/ops.py ${package}/_options.py ${package}/_ffi.py)
add_custom_command(OUTPUT ${generated} COMMAND ${generator} python ${package} COMMAND ${CMAKE_COMMAND} -E touch ${generated}
                   DEPENDS ${generator_inputs} ${modules} VERBATIM)

file(GLOB python_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
add_library(kiln_python MODULE ${python_sources} ${generated})
target_include_directories(kiln_python PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(kiln_python PRIVATE kiln Python::Module)
set_target_properties(kiln_python PROPERTIES PREFIX "" OUTPUT_NAME _call SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package})
if(NOT SKBUILD)
    return()
endif()

# A wheel holds no links, so the library has just the name that it is loaded by.
set_target_properties(kiln PROPERTIES VERSION ${PROJECT_VERSION_MAJOR} BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
set_target_properties(kiln_python PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/lib)
set_target_properties(kiln_cli PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS kiln LIBRARY DESTINATION kiln/lib NAMELINK_SKIP)
install(TARGETS kiln_cli RUNTIME DESTINATION kiln/bin)
install(TARGETS kiln_python LIBRARY DESTINATION kiln)
install(FILES ${modules} ${generated} DESTINATION kiln)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/_kiln_command.py DESTINATION .)
if(KILN_BUNDLE)
    install(CODE "execute_process(COMMAND [[${Python_EXECUTABLE}]] [[${CMAKE_CURRENT_LIST_DIR}/bundle.py]]
                                  \${CMAKE_INSTALL_PREFIX}/kiln [[${llvm_libfiles}]] [[${openblas_file}]]
                                  COMMAND_ERROR_IS_FATAL ANY)")
endif()

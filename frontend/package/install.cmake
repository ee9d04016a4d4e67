# What `cmake --install` and `cpack` give. The installed tree can be moved: nothing in it names its prefix.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(templates ${CMAKE_CURRENT_LIST_DIR})
set(written ${PROJECT_BINARY_DIR}/package)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/kiln)

# CMake makes room for a run path that it will change at installation with empty entries, which mean the current folder.
# So whatever is installed is linked with its final run path, and the program is linked a second time.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
add_executable(kiln_installed_cli)
target_link_libraries(kiln_installed_cli PRIVATE kiln_cli_objects)
set_target_properties(kiln_installed_cli PROPERTIES OUTPUT_NAME kiln EXPORT_NAME cli RUNTIME_OUTPUT_DIRECTORY ${written}
                      BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/${bin_to_lib})
set_target_properties(kiln kiln_runtime PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
set_target_properties(kiln_runtime PROPERTIES EXPORT_NAME runtime)
set_target_properties(kiln_runtime_static PROPERTIES EXPORT_NAME runtime_static)
install(TARGETS kiln kiln_runtime kiln_runtime_static kiln_installed_cli EXPORT kiln
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(TARGET kiln_mpi)
    set_target_properties(kiln_mpi PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
    if(NOT MPI_C_LIBRARIES MATCHES "^/usr/lib/") # the system's own MPI is on the loader's path
        set_target_properties(kiln_mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    endif()
    install(TARGETS kiln_mpi LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT mpi)
endif()
foreach(folder ${public_includes})
    install(DIRECTORY ${folder}/kiln TYPE INCLUDE FILES_MATCHING PATTERN *.h PATTERN *.hpp)
endforeach()
if(NOT CMAKE_CROSSCOMPILING) # the program writes these itself
    add_custom_command(OUTPUT ${written}/kiln.1 ${written}/kiln.bash ${written}/kiln.fish DEPENDS kiln_cli VERBATIM
                       COMMAND kiln_cli --manual > ${written}/kiln.1
                       COMMAND kiln_cli --completion bash > ${written}/kiln.bash
                       COMMAND kiln_cli --completion fish > ${written}/kiln.fish)
    add_custom_target(kiln_manual ALL DEPENDS ${written}/kiln.1)
    install(FILES ${written}/kiln.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
    install(FILES ${written}/kiln.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME kiln)
    install(FILES ${written}/kiln.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
endif()
install(FILES README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

# ARCH_INDEPENDENT lets a build for a 32-bit board find the host's package, for kiln_add_model.
write_basic_package_version_file(${written}/kiln-config-version.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(EXPORT kiln NAMESPACE kiln:: FILE kiln-targets.cmake DESTINATION ${package_folder})
install(FILES ${templates}/kiln-config.cmake ${templates}/kiln-model.cmake ${written}/kiln-config-version.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(module kiln kiln-runtime)
    configure_file(${templates}/${module}.pc.in ${written}/${module}.pc @ONLY)
    install(FILES ${written}/${module}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

if(PROJECT_IS_TOP_LEVEL)
    set(CPACK_GENERATOR DEB)
    set(CPACK_PACKAGE_CONTACT "The Kiln project" CACHE STRING "The maintainer that the .deb names")
    set(CPACK_PACKAGE_DESCRIPTION "Kiln differentiates and fuses tensor graphs, and compiles them to native code:
in the running process, or as an object file that needs no runtime.")
    set(CPACK_STRIP_FILES ON)
    set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
    set(CPACK_DEBIAN_PACKAGE_SECTION devel)
    set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
    set(CPACK_DEB_COMPONENT_INSTALL ON) # kiln-mpi is a package of its own, so that kiln does not depend on MPI
    set(CPACK_DEBIAN_UNSPECIFIED_PACKAGE_NAME kiln)
    set(CPACK_DEBIAN_UNSPECIFIED_PACKAGE_DEPENDS "libllvm${llvm_major}, libopenblas0") # dpkg cannot see a dlopen
    set(CPACK_DEBIAN_UNSPECIFIED_PACKAGE_SUGGESTS "libopenblas-dev, libjansson-dev, zlib1g-dev, kiln-mpi")
    set(CPACK_DEBIAN_MPI_PACKAGE_DEPENDS "kiln (= ${PROJECT_VERSION})")
    include(CPack)
endif()

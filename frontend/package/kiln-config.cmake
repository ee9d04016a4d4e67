# For find_package(kiln): kiln::kiln, kiln::runtime, kiln::runtime_static, kiln::cli and kiln_add_model().
# A build for a bare-metal board only runs the program, so CMake need not warn that the host's libraries are shared.
get_property(kiln_shared_supported GLOBAL PROPERTY TARGET_SUPPORTS_SHARED_LIBS)
set_property(GLOBAL PROPERTY TARGET_SUPPORTS_SHARED_LIBS TRUE)
include(${CMAKE_CURRENT_LIST_DIR}/kiln-targets.cmake)
set_property(GLOBAL PROPERTY TARGET_SUPPORTS_SHARED_LIBS ${kiln_shared_supported})
unset(kiln_shared_supported)
include(${CMAKE_CURRENT_LIST_DIR}/kiln-model.cmake)

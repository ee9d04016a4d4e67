# For find_package(kiln): kiln::kiln, kiln::runtime, kiln::runtime_static, kiln::cli and kiln_add_model().
include(${CMAKE_CURRENT_LIST_DIR}/kiln-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/kiln-model.cmake)

cmake_minimum_required(VERSION 3.22)
# The version is written once, in kiln/runtime.h.
set(version_header ${CMAKE_CURRENT_SOURCE_DIR}/runtime/include/kiln/runtime.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${version_header})
file(STRINGS ${version_header} version_lines REGEX "^#define KN_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" version "${version_lines}")
list(JOIN version . version)
project(kiln VERSION ${version} DESCRIPTION "A tensor graph compiler" LANGUAGES C)

option(KILN_DEVELOP "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(KILN_INSTALL "Add the rules for installing and packaging" ${PROJECT_IS_TOP_LEVEL})
option(KILN_MPI "Build the module for `mpirun kiln train`, if MPI is found" ${PROJECT_IS_TOP_LEVEL})
option(KILN_PYTHON "Build the Python package, if Python has what that needs" ${PROJECT_IS_TOP_LEVEL})
option(KILN_BUNDLE "For the wheel and the GPU's archive: use their own copies of LLVM, OpenBLAS and what those need" OFF)
option(KILN_WERROR "Treat warnings as errors" OFF)
set(KILN_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
    set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g1" CACHE STRING "" FORCE) # assertions stay on
elseif(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    add_compile_options(-O2) # a project that fetches Kiln and names no build type should not get a slow compiler
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -ffp-contract=off $<$<BOOL:${KILN_WERROR}>:-Werror>)
if(KILN_SANITIZE)
    add_compile_options(-fsanitize=${KILN_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${KILN_SANITIZE})
endif()

include(frontend/package/dependencies.cmake)

include(frontend/generate/generate.cmake)
set(public_includes ${PROJECT_SOURCE_DIR}/frontend/include ${PROJECT_SOURCE_DIR}/runtime/include ${PROJECT_BINARY_DIR}/include)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS runtime/*.c ir/*.c passes/*.c codegen/*.c frontend/*.c)
list(FILTER sources EXCLUDE REGEX "/frontend/(cli|python)/")
add_library(kiln_objects OBJECT ${sources} ${cuda_text})
set_property(SOURCE codegen/header/cuda.c PROPERTY INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/generated)
target_compile_definitions(kiln_objects PRIVATE KN_NO_LOCATIONS)
target_include_directories(kiln_objects PUBLIC ${PROJECT_SOURCE_DIR} ${public_includes})
target_include_directories(kiln_objects SYSTEM PRIVATE ${llvm_includedir} ${OPENBLAS_INCLUDE_DIRS})
target_link_libraries(kiln_objects PUBLIC PkgConfig::JANSSON PkgConfig::ZLIB Threads::Threads m ${CMAKE_DL_LIBS})
load_when_needed(codegen/library.c LLVM ${llvm_libfiles})
load_when_needed(runtime/blas.c OPENBLAS ${openblas_file})

add_library(kiln SHARED)
target_link_libraries(kiln PRIVATE kiln_objects)
target_include_directories(kiln INTERFACE "$<BUILD_INTERFACE:${public_includes}>")

# The runtime alone, for programs that link exported models. Those call OpenBLAS themselves, if at all.
file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS runtime/*.c)
list(FILTER runtime_sources EXCLUDE REGEX "/runtime/(blas|host/loader)\\.c$")
add_library(kiln_runtime_objects OBJECT ${runtime_sources})
target_include_directories(kiln_runtime_objects PRIVATE ${PROJECT_SOURCE_DIR} runtime/include ${JANSSON_INCLUDE_DIRS}
                           ${ZLIB_INCLUDE_DIRS})
add_library(kiln_runtime SHARED $<TARGET_OBJECTS:kiln_runtime_objects>)
add_library(kiln_runtime_static STATIC $<TARGET_OBJECTS:kiln_runtime_objects>)
foreach(library kiln_runtime kiln_runtime_static)
    target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/include>)
    target_link_libraries(${library} PRIVATE $<BUILD_INTERFACE:PkgConfig::JANSSON> $<INSTALL_INTERFACE:jansson>
                          $<BUILD_INTERFACE:PkgConfig::ZLIB> $<INSTALL_INTERFACE:z> pthread m)
    set_target_properties(${library} PROPERTIES OUTPUT_NAME kiln_runtime)
endforeach()
add_custom_command(TARGET kiln_runtime_static POST_BUILD VERBATIM
                   COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DOBJCOPY=${CMAKE_OBJCOPY} -DARCHIVE=$<TARGET_FILE:kiln_runtime_static>
                           -P ${PROJECT_SOURCE_DIR}/frontend/package/prefix-symbols.cmake)

# The pool's threads outlive any caller, so the libraries are never unloaded.
foreach(library kiln kiln_runtime)
    target_link_options(${library} PRIVATE LINKER:-z,nodelete
                        LINKER:--version-script=${PROJECT_SOURCE_DIR}/frontend/package/exports.map)
    set_target_properties(${library} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
endforeach()

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS frontend/cli/*.c)
list(FILTER cli_sources EXCLUDE REGEX "/frontend/cli/mpi/")
add_library(kiln_cli_objects OBJECT ${cli_sources})
target_compile_definitions(kiln_cli_objects PRIVATE KN_NO_LOCATIONS KILN_VERSION="${PROJECT_VERSION}")
target_include_directories(kiln_cli_objects PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(kiln_cli_objects PUBLIC kiln m ${CMAKE_DL_LIBS})
add_executable(kiln_cli)
target_link_libraries(kiln_cli PRIVATE kiln_cli_objects)
set_target_properties(kiln_cli PROPERTIES OUTPUT_NAME kiln)

# The program loads this module when mpirun has started it. Nothing else knows of MPI.
if(KILN_MPI)
    find_package(MPI QUIET COMPONENTS C)
endif()
if(KILN_MPI AND MPI_C_FOUND)
    add_library(kiln_mpi MODULE frontend/cli/mpi/transport.c)
    target_compile_definitions(kiln_mpi PRIVATE KILN_VERSION="${PROJECT_VERSION}")
    target_include_directories(kiln_mpi PRIVATE ${PROJECT_SOURCE_DIR})
    target_link_libraries(kiln_mpi PRIVATE MPI::MPI_C)
    set_target_properties(kiln_mpi PROPERTIES PREFIX "" OUTPUT_NAME kiln-mpi)
endif()

# A project gets the same names from FetchContent as from find_package.
add_library(kiln::kiln ALIAS kiln)
add_library(kiln::runtime ALIAS kiln_runtime)
add_library(kiln::runtime_static ALIAS kiln_runtime_static)
add_executable(kiln::cli ALIAS kiln_cli)
include(frontend/package/kiln-model.cmake)
if(KILN_PYTHON AND NOT KILN_SANITIZE) # the interpreter would have to be built with the sanitizers too
    include(frontend/python/python.cmake)
endif()
if(KILN_INSTALL)
    include(frontend/package/install.cmake)
endif()

if(KILN_DEVELOP)
    enable_testing()
    add_subdirectory(examples)
    add_subdirectory(bench)
    add_subdirectory(tests)
endif()

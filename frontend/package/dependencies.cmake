# Finds the libraries that Kiln needs.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET zlib)
pkg_check_modules(OPENBLAS REQUIRED openblas)
list(GET OPENBLAS_LINK_LIBRARIES 0 openblas_file)

# LLVM changes its IR between major versions, so only those that Kiln's tests have passed on are taken.
set(llvm_versions 19 20 21 22)
list(TRANSFORM llvm_versions PREPEND llvm-config- OUTPUT_VARIABLE llvm_programs)
list(JOIN llvm_versions ", " llvm_wanted)
set(llvm_advice "Kiln needs one of LLVM ${llvm_wanted}. Install one and pass -DLLVM_CONFIG=PATH: see docs/install.md.")
find_program(LLVM_CONFIG NAMES $ENV{LLVM_CONFIG} ${llvm_programs} llvm-config)
if(NOT LLVM_CONFIG)
    message(FATAL_ERROR "No llvm-config was found. ${llvm_advice}")
endif()
execute_process(COMMAND ${LLVM_CONFIG} --version OUTPUT_VARIABLE llvm_version OUTPUT_STRIP_TRAILING_WHITESPACE)
string(REGEX MATCH "^[0-9]+" llvm_major "${llvm_version}")
if(NOT llvm_major IN_LIST llvm_versions)
    set(refused ${LLVM_CONFIG})
    unset(LLVM_CONFIG CACHE) # so that the next run looks again
    message(FATAL_ERROR "${refused} is version \"${llvm_version}\". ${llvm_advice}")
endif()
foreach(part includedir libfiles)
    execute_process(COMMAND ${LLVM_CONFIG} --link-shared --${part} OUTPUT_VARIABLE llvm_${part}
                    OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endforeach()

# For a source that opens a library with dlopen, defines NAME_LIBRARY, the name to open, and NAME_LIBRARY_BYTES, the
# size of the library and all that it needs. NAME_OPENED gets that name.
function(load_when_needed source name library)
    file(REAL_PATH ${library} real)
    execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${real} OUTPUT_VARIABLE headers COMMAND_ERROR_IS_FATAL ANY)
    if(NOT headers MATCHES "SONAME +([^\n]+)")
        message(FATAL_ERROR "Kiln needs ${name} as a shared library, and ${library} is none.")
    endif()
    set(opened ${CMAKE_MATCH_1})
    if(KILN_BUNDLE)
        set(opened kiln-${opened}) # see frontend/python/bundle.py
    elseif(NOT real MATCHES "^/usr/lib(64)?/([^/]+-linux-[^/]+/|[^/]+$)") # the loader knows the system's own folders
        get_filename_component(folder ${real} DIRECTORY)
        set(opened ${folder}/${opened})
    endif()

    execute_process(COMMAND ldd ${real} OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX MATCHALL "=> /[^(\n]*[^ (\n]" needed "${listing}")
    list(TRANSFORM needed REPLACE "^=> " "")
    set(bytes 0)
    foreach(file ${real} ${needed})
        file(SIZE ${file} size)
        math(EXPR bytes "${bytes} + ${size}")
    endforeach()

    set_property(SOURCE ${source} APPEND PROPERTY COMPILE_DEFINITIONS ${name}_LIBRARY="${opened}" ${name}_LIBRARY_BYTES=${bytes})
    set(${name}_OPENED ${opened} PARENT_SCOPE)
endfunction()

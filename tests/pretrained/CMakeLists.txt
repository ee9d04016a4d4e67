# Models from PyTorch, run, differentiated and exported by the kiln program, against PyTorch's own results.
file(GLOB scripts CONFIGURE_DEPENDS pytorch_*.py)
foreach(script ${scripts})
    get_filename_component(name ${script} NAME_WE)
    add_test(NAME ${name} COMMAND python3 -B ${script} $<TARGET_FILE:kiln_cli> CONFIGURATIONS long)
    set_tests_properties(${name} PROPERTIES TIMEOUT 3600
                         ENVIRONMENT "KILN_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache;CC=${CMAKE_C_COMPILER}")
endforeach()

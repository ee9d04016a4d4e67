# Each oracle_NAME.py compares the shared library with PyTorch or JAX, in the long suite.
file(GLOB oracles CONFIGURE_DEPENDS oracle_*.py)
foreach(script ${oracles})
    get_filename_component(name ${script} NAME_WE)
    add_test(NAME ${name} COMMAND python3 -B ${script} CONFIGURATIONS long)
    set_tests_properties(${name} PROPERTIES ENVIRONMENT KILN_LIBRARY=$<TARGET_FILE:kiln> TIMEOUT 3600)
endforeach()

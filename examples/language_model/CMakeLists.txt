# The tokenizer splits text by Unicode's general categories, which the C library does not know.
pkg_check_modules(PCRE2 IMPORTED_TARGET libpcre2-8)
if(NOT PCRE2_FOUND)
    message(WARNING "The example language_model is left out: it needs PCRE2 (libpcre2-dev)")
    return()
endif()
add_executable(language_model main.c folder.c llama.c tokenizer.c)
target_link_libraries(language_model PRIVATE kiln example_support PkgConfig::JANSSON PkgConfig::PCRE2 m)

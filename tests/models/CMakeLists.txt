# Pretrained models, fetched by name from Hugging Face, against the libraries that they were made for.
function(add_model_test name program)
    add_test(NAME ${name} COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/${name}.py $<TARGET_FILE:${program}>
             CONFIGURATIONS long)
    set_tests_properties(${name} PROPERTIES ENVIRONMENT KILN_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache TIMEOUT 3600)
endfunction()

add_model_test(minilm kiln_cli)
add_model_test(quantized_minilm kiln_cli)
add_model_test(quantized_convnet kiln_cli)
add_model_test(embeddings sentence_embedding)
add_model_test(whisper transcribe)
if(TARGET language_model)
    add_model_test(smollm language_model)
    add_model_test(llama_cpp_peer language_model)
    add_test(NAME language_model COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/test_language_model.py $<TARGET_FILE:language_model>)
    set_tests_properties(language_model PROPERTIES ENVIRONMENT KILN_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
    add_test(NAME language_model_settings COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/settings.sh $<TARGET_FILE:language_model>)
endif()

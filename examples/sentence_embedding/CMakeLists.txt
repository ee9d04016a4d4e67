add_executable(sentence_embedding main.c wordpiece.c)
target_link_libraries(sentence_embedding PRIVATE kiln m)

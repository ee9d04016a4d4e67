add_executable(transcribe main.c decode.c features.c wav.c)
target_link_libraries(transcribe PRIVATE kiln PkgConfig::JANSSON m)

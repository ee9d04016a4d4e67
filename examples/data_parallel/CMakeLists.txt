if(TARGET kiln_mpi)
    add_executable(export_halves export.c)
    target_link_libraries(export_halves PRIVATE kiln)
    add_custom_command(OUTPUT curve.o curve.h COMMAND export_halves curve.o DEPENDS export_halves)

    add_executable(train_on_mpi train.c curve.o curve.h)
    target_include_directories(train_on_mpi PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
    target_link_libraries(train_on_mpi PRIVATE MPI::MPI_C m)
endif()

# Hidden visibility means nothing in an archive, so the runtime's internal names would clash with a user's. This gives
# each the prefix kn_private_, and keeps the members apart: a program that only uses the pool links nothing else.
execute_process(COMMAND ${NM} --extern-only --defined-only --portability ${ARCHIVE} OUTPUT_VARIABLE listing
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "\n[A-Za-z][A-Za-z0-9_]* " symbols "${listing}")
list(TRANSFORM symbols STRIP)
list(FILTER symbols EXCLUDE REGEX "^kn_")
list(REMOVE_DUPLICATES symbols)
list(TRANSFORM symbols REPLACE "(.+)" "--redefine-sym=\\1=kn_private_\\1")
execute_process(COMMAND ${OBJCOPY} ${symbols} ${ARCHIVE} COMMAND_ERROR_IS_FATAL ANY)

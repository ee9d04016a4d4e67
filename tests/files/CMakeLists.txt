set(steps ${generator})
list(FILTER steps EXCLUDE REGEX "/main\\.c$")
target_sources(test_graph_files PRIVATE ${steps})

/* See run.js. */
__attribute__((import_name("write"))) void host_write(const void *data, size_t bytes);
static void emit(const void *data, size_t bytes) { host_write(data, bytes); }
__attribute__((export_name("run"))) void run(void) { drive(&backwards); }

/* MSVC's conventions without its C library, which defines _fltused. The stack probe is libgcc's. */
__declspec(dllimport) void *GetStdHandle(int which);
__declspec(dllimport) int WriteFile(void *file, const void *data, uint32_t bytes, uint32_t *written, void *overlapped);
__declspec(dllimport) void ExitProcess(unsigned status);
int _fltused;

static void emit(const void *data, size_t bytes) {
    enum { STANDARD_OUTPUT = -11 };
    uint32_t written;
    WriteFile(GetStdHandle(STANDARD_OUTPUT), data, (uint32_t)bytes, &written, NULL);
}

void start(void) {
    drive(&backwards);
    ExitProcess(0);
}

/* Stands in, for the linker, for what the compilers' libraries define: there is none for this target here. */
void __chkstk(void) {}
int _DllMainCRTStartup(void) { return 1; }
int DllMainCRTStartup(void) { return 1; }

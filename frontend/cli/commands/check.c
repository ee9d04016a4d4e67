/* `kiln check`: runs ONNX test-case folders, and prints a verdict for each. */
#include "frontend/cli/cli.h"

int command_check(const arguments *a) {
    kn_compile_options compile = compile_options(a);
    kn_runner_options run = runner_options(a);
    require(kn_device_available(compile.device, &last_error)); /* or each case would pass for unsupported */
    int status = EXIT_SUCCESS;
    for (int i = 0; i < a->operands.count; i++) {
        const char *folder = a->operands.at[i];
        kn_error why = {0};
        kn_onnx_verdict verdict = kn_onnx_check(folder, &compile, &run, &why);
        for (char *end = why.message; (end = strpbrk(end, "\r\n"));) *end = ' '; /* one line for each case */
        if (verdict == KN_ONNX_PASS)
            printf("pass %s\n", printable(folder));
        else
            printf("%s %s: %s\n", verdict == KN_ONNX_FAIL ? "FAIL" : "unsupported", printable(folder),
                   printable(why.message));
        if (verdict == KN_ONNX_FAIL) status = EXIT_FAILURE;
        fflush(stdout);
    }
    return status;
}

/* What the emulator's own tests share. */
#ifndef EMULATOR_BENCH_H
#define EMULATOR_BENCH_H

#include "tests/cuda/emulator/api.h"
#include "tests/cuda/emulator/control.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define OK(call) assert_int_equal(call, 0)
#define AT(pointer) ((CUdeviceptr)(uintptr_t)(pointer))
/* A case with a fresh context, which has to release all that it makes. */
#define CASE(test) cmocka_unit_test_setup_teardown(test, open_context, close_context)

int open_context(void **state);
int close_context(void **state);

/* A module with `declarations` and a kernel k(pointer), whose body starts on line 10. There %base is the pointer, %t
 * and %b are the thread's and the block's number, %own is the address of word %t, and %slot that of word %t of
 * `shared`. It may use %p0 to %p3, and %h (16 bits), %r (32) and %d (64) with 0 to 7. The text lasts until the next
 * call. */
const char *module_text(const char *declarations, const char *body);
CUfunction load_kernel(CUmodule *module, const char *declarations, const char *body);
CUresult launch_on(CUstream stream, CUfunction f, unsigned blocks, unsigned threads, CUdeviceptr pointer);
enum { SHARED_BYTES = 256 };

/* Runs the kernel on a copy of `bytes`, and copies that back. It clears the error that it returns. */
CUresult run_body(const char *declarations, const char *body, unsigned blocks, unsigned threads, void *bytes,
                  size_t size);

CUdeviceptr upload(const void *bytes, size_t size);
void download(void *bytes, CUdeviceptr address, size_t size);
void *as_pointer(CUdeviceptr address);
void expect_complaint(const char *part);

int test_instructions(void), test_kernel_checks(void), test_streams(void), test_conditionals(void), test_driver(void),
    test_products(void);

#endif

/* Each check of a running kernel fires on a faulty one, and not on the nearest correct one. */
#include "tests/cuda/emulator/self_test/bench.h"

enum { BUFFER_BYTES = 258 };

typedef struct {
    unsigned blocks, threads;
    const char *body;
    const char *complaint; /* or NULL for a correct kernel */
} row;

/* Warps and blocks come in another order each time. */
static void check_rows(const row *rows, size_t count, CUresult error) {
    for (const row *r = rows; r < rows + count; r++)
        for (int attempt = 0; attempt < (r->blocks * r->threads > 32 ? 6 : 1); attempt++) {
            char buffer[BUFFER_BYTES] = {0};
            CUresult result = run_body(".const .u32 one = 1;", r->body, r->blocks, r->threads, buffer, sizeof buffer);
            if (result != (r->complaint ? error : CUDA_SUCCESS)) fail_msg("%s gives %d", r->body, result);
            if (r->complaint) expect_complaint(r->complaint);
        }
}

static void accesses_stay_within_bounds(void **state) {
    (void)state;
    static const row rows[] = {
        {1, 1, "ld.global.u16 %h0, [%base+256];", NULL},
        {1, 1, "ld.global.u8 %h0, [%base+258];", "(offset 258 of an allocation of 258 bytes)"},
        {1, 65, "\nld.global.u32 %r0, [%own];", "kernel k, PTX line 11, block 0, thread 64: a load of 4 bytes at 0x"},
        {1, 32, "st.u32 [%own+-4], 0;", "(offset -4 of an allocation"},
        {1, 64, "st.shared.u32 [%slot], 0;", NULL},
        {1, 64, "st.shared.u32 [%slot+4], 0;",
         "thread 63: a store of 4 bytes at offset 256 of the 256 bytes of shared"},
        {1, 1, "cvta.shared.u64 %d0, %slot; ld.u32 %r0, [%d0+-4];", "offset -4 of the 256 bytes of shared"},
        {1, 1, "ld.u32 %r0, [%slot];", "none at all"},
        {1, 1, ".local .b32 x; ld.local.u32 %r0, [x+4];", "offset 4 of the 4 bytes of local"},
        {1, 1, "ld.param.u64 %d0, [pointer+8];", "bytes of parameter"},
        {1, 1, "mov.u64 %d0, one; cvta.const.u64 %d0, %d0; st.u32 [%d0], 2;", "outside what it may reach"},
    };
    check_rows(rows, COUNT(rows), CUDA_ERROR_ILLEGAL_ADDRESS);
}

static void accesses_are_aligned(void **state) {
    (void)state;
    static const row rows[] = {
        {1, 1, "ld.global.u16 %h0, [%base+1];", "is misaligned"},
        {1, 1, "ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%base+16];", NULL},
        {1, 1, "ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%base+8];", "is misaligned"},
        {1, 2, "ld.shared.v2.u32 {%r0, %r1}, [%slot];", "thread 1: a load of 8 bytes at offset 4"},
    };
    check_rows(rows, COUNT(rows), CUDA_ERROR_MISALIGNED_ADDRESS);
}

static void threads_meet_where_they_have_to(void **state) {
    (void)state;
    static const row rows[] = {
        {2, 40, "bar.sync 0; barrier.sync 0;", NULL},
        {1, 64, "setp.ge.u32 %p0, %t, 32; @%p0 ret; bar.sync 0;", "thread 32: the thread exits without reaching"},
        {1, 8, "setp.lt.u32 %p0, %t, 5; @%p0 bar.sync 0;", "thread 5: the thread exits without reaching"},
        {1, 64, "setp.lt.u32 %p0, %t, 32; @%p0 bar.sync 0;\n@!%p0 bar.sync 0;", "others at the one on line 10"},
        {1, 8, "setp.lt.u32 %p0, %t, 4; @%p0 barrier.sync 0;\n@!%p0 barrier.sync 0;", "others at the one on line"},
        {1, 32, "setp.lt.u32 %p0, %t, 16; @%p0 shfl.sync.bfly.b32 %r0, %t, 1, 31, 0xffff;", NULL},
        {1, 32, "setp.lt.u32 %p0, %t, 16; @%p0 shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;", "instruction: 0xffff0000"},
        {1, 31, "shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;", "instruction: 0x80000000"},
        {1, 32, "setp.lt.u32 %p0, %t, 16; @%p0 bar.sync 0; vote.sync.any.pred %p1, %p0, -1;", "do not execute"},
        {1, 32, "shfl.sync.bfly.b32 %r0, %t, 1, 31, 0xffff;", "leaves its own lane out"},
        {1, 2, "shl.b32 %r1, 1, %t; or.b32 %r1, %r1, 1; shfl.sync.idx.b32 %r0, %t, 0, 31, %r1;", "another mask"},
        {1, 2, "setp.eq.u32 %p0, %t, 0; @%p0 bra.uni end; end:", "lanes part at a bra.uni"},
        {1, 1, "trap;", "traps"},
    };
    check_rows(rows, COUNT(rows), CUDA_ERROR_LAUNCH_FAILED);
}

#define IN_FIRST_THREAD "setp.eq.u32 %p0, %t, 0; "
#define IN_FIRST_BLOCK "setp.eq.u32 %p0, %b, 0; "

static void threads_of_a_block_do_not_race(void **state) {
    (void)state;
    static const row rows[] = {
        {1, 2, "st.shared.u32 [shared], 1;", "races with a write by thread 0, with no barrier"},
        {1, 2, "st.global.u32 [%base], 1;", "races with a write by thread 0, with no barrier"},
        {3, 64, "ld.shared.u32 %r0, [%slot]; st.shared.u32 [%slot], 1; ld.shared.u32 %r0, [%slot];", NULL},
        {1, 32, "st.shared.u32 [%slot], 1; ld.shared.u32 %r0, [%slot+4];", "a write by thread 1"},
        {1, 32, "st.shared.u32 [%slot], 1; bar.sync 0; ld.shared.u32 %r0, [%slot+4];", NULL},
        {1, 32, "ld.shared.u32 %r0, [%slot+4]; st.shared.u32 [%slot], 1;", "a read by thread 0"},
        {1, 32, "ld.shared.u32 %r0, [%slot+4]; bar.sync 0; st.shared.u32 [%slot], 1;", NULL},
        {1, 32, "ld.global.u32 %r0, [%own+4]; st.global.u32 [%own], 1;", "a read by thread 0"},
        {1, 32, "ld.global.u32 %r0, [%own+4]; bar.sync 0; st.global.u32 [%own], 1;", NULL},
        {1, 64, "st.shared.u32 [%slot], 1; xor.b64 %d0, %slot, 128; ld.shared.u32 %r0, [%d0];", "races with"},
        {1, 32, IN_FIRST_THREAD "ld.shared.u32 %r0, [shared]; @%p0 st.shared.u32 [shared], 1;", "by another thread"},
        {1, 32, "setp.eq.u32 %p0, %t, 31; ld.u32 %r0, [%base]; @%p0 st.u32 [%base], 1;", "by another thread"},
        /* More reads than are postponed at a time. */
        {1, 2,
         "ld.shared.u32 %r0, [%slot+4]; mov.u32 %r1, 9000; again: ld.shared.u32 %r0, [shared+64];"
         "sub.u32 %r1, %r1, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra again; st.shared.u32 [%slot], 1;",
         "a read by thread 0"},
        /* Neighbouring bytes are apart, and a word covers them all. */
        {1, 64, "mad.wide.u32 %d0, %t, 1, %base; st.u8 [%d0], 1;", NULL},
        {1, 2, IN_FIRST_THREAD "@%p0 st.u32 [%base], 1; @!%p0 ld.u8 %r0, [%base+3];", "a write by thread 0"},
        {1, 2, IN_FIRST_THREAD "@%p0 st.u8 [%base+7], 1; @!%p0 ld.v2.u32 {%r0, %r1}, [%base];", "a write by thread 0"},
    };
    check_rows(rows, COUNT(rows), CUDA_ERROR_LAUNCH_FAILED);
}

static void blocks_do_not_race(void **state) {
    (void)state;
    static const row rows[] = {
        {2, 32, "st.global.u32 [%own], 1;", "a write by another block"},
        {2, 32, "mad.wide.u32 %d0, %b, 128, %own; ld.u32 %r0, [%d0]; st.u32 [%d0], 1;", NULL},
        {4, 32, "ld.global.u32 %r0, [%own]; ld.global.nc.u32 %r0, [%own];", NULL},
        {3, 32, IN_FIRST_BLOCK "ld.u32 %r0, [%own]; bar.sync 0; @%p0 st.u32 [%own], 1;", "by another block"},
        {1, 32, "st.u32 [%own], 1; bar.sync 0; ld.global.nc.u32 %r0, [%own];", "a write by this launch"},
        {1, 1, "ld.global.nc.u32 %r0, [%own]; bar.sync 0; ld.u32 %r0, [%own]; st.u32 [%own], 1;", "an ld.global.nc"},
    };
    check_rows(rows, COUNT(rows), CUDA_ERROR_LAUNCH_FAILED);
}

static void kernels_cannot_touch_host_or_freed_memory(void **state) {
    (void)state;
    CUmodule module;
    CUfunction f = load_kernel(&module, "", "ld.u32 %r0, [%base];");
    int pageable = 0;
    void *pinned;
    OK(cuMemAllocHost_v2(&pinned, 4));
    CUdeviceptr freed = upload(&pageable, 4);
    OK(cuMemFree_v2(freed));

    const char *complaints[] = {"(host memory", "(pinned host memory)", "of a freed allocation"};
    CUdeviceptr addresses[] = {AT(&pageable), AT(pinned), freed};
    for (size_t i = 0; i < COUNT(addresses); i++) {
        OK(launch_on(NULL, f, 1, 1, addresses[i]));
        assert_int_equal(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
        expect_complaint(complaints[i]);
        emulator_clear_sticky_error();
    }
    OK(cuMemFreeHost(pinned));
    OK(cuModuleUnload(module));
}

int test_kernel_checks(void) {
    const struct CMUnitTest kernel_checks[] = {
        CASE(accesses_stay_within_bounds),
        CASE(accesses_are_aligned),
        CASE(threads_meet_where_they_have_to),
        CASE(threads_of_a_block_do_not_race),
        CASE(blocks_do_not_race),
        CASE(kernels_cannot_touch_host_or_freed_memory),
    };
    return cmocka_run_group_tests(kernel_checks, NULL, NULL);
}

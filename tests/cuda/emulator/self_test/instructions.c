/* Instructions' results, against values worked out from the PTX ISA's text; and PTX that has to be refused. */
#include "tests/cuda/emulator/self_test/bench.h"

#include <fenv.h>
#include <stdio.h>

/* The result is in %h0, %r0, %d0 or %p0, whichever the last instruction writes. */
typedef struct {
    const char *code;
    uint64_t expected;
} row;

static const row integers[] = {
    {"add.s16 %h0, 32767, 1;", 0x8000},
    {"add.sat.s32 %r0, 2147483647, 1;", 0x7fffffff},
    {"sub.sat.s32 %r0, -2147483647, 5;", 0x80000000},
    {"add.cc.u64 %d1, -1, 1; addc.u64 %d0, 2, 3;", 6},
    {"sub.cc.u32 %r1, 0, 1; subc.cc.u32 %r1, 7, 7; subc.u32 %r0, 5, 1;", 3},
    {"mul.lo.s32 %r0, 65537, 65537;", 0x20001},
    {"mul.hi.u32 %r0, -1, -1;", 0xfffffffe},
    {"mul.hi.s32 %r0, -2, 3;", 0xffffffff},
    {"mul.hi.s16 %h0, 16384, 8;", 2},
    {"mul.hi.u64 %d0, -1, 16;", 15},
    {"mul.hi.s64 %d0, -1, 16;", UINT64_MAX},
    {"mul.wide.s16 %r0, -2, 30000;", 0xffff15a0},
    {"mul.wide.u32 %d0, -1, 2;", 0x1fffffffe},
    {"mad.lo.s32 %r0, 3, -4, 20;", 8},
    {"mad.wide.s32 %d0, -1, 2, 1;", UINT64_MAX},
    {"div.s32 %r0, -7, 2;", 0xfffffffd},
    {"rem.s32 %r0, -7, 2;", 0xffffffff},
    {"div.u16 %h0, -7, 2;", 0x7ffc},
    {"rem.u64 %d0, -1, 10;", 5},
    {"div.s64 %d0, 0x8000000000000000, -1;", 0x8000000000000000},
    {"min.s16 %h0, -1, 1;", 0xffff},
    {"min.u32 %r0, -1, 1;", 1},
    {"add.u32 %r1, -1, 2; max.u32 %r0, %r1, 2;", 2},
    {"abs.s32 %r0, -5;", 5},
    {"neg.s64 %d0, 1;", UINT64_MAX},
    {"cnot.b32 %r0, 0;", 1},
    {"shl.b32 %r0, 1, 32;", 0},
    {"shl.b64 %d0, 1, 64;", 0},
    {"shr.u16 %h0, -1, 12;", 15},
    {"shr.s32 %r0, -8, 100;", 0xffffffff},
    {"shf.l.wrap.b32 %r0, 0x12345678, 0x9abcdef0, 36;", 0xabcdef01},
    {"shf.l.clamp.b32 %r0, 0x12345678, 0x9abcdef0, 36;", 0x12345678},
    {"shf.r.wrap.b32 %r0, 0x12345678, 0x9abcdef0, 8;", 0xf0123456},
    {"shf.r.clamp.b32 %r0, 0x12345678, 0x9abcdef0, 40;", 0x9abcdef0},
    {"bfe.u32 %r0, 0xabcd, 4, 8;", 0xbc},
    {"bfe.s32 %r0, 0xabcd, 4, 8;", 0xffffffbc},
    {"bfe.s32 %r0, 0x80000000, 28, 8;", 0xfffffff8},
    {"bfe.u32 %r0, 0x80000000, 28, 8;", 8},
    {"bfe.s64 %d0, -1, 3, 0;", 0},
    {"bfi.b32 %r0, 0xfff5, 0x11111111, 8, 4;", 0x11111511},
    {"prmt.b32 %r0, 0x33221100, 0x77665544, 0x0527;", 0x00552277},
    {"prmt.b32 %r0, 0x00008001, 0, 0x8991;", 0x00ffff80},
    {"prmt.b32.f4e %r0, 0x33221100, 0x77665544, 1;", 0x44332211},
    {"prmt.b32.b4e %r0, 0x33221100, 0x77665544, 0;", 0x55667700},
    {"popc.b64 %r0, -2;", 63},
    {"clz.b32 %r0, 0;", 32},
    {"clz.b64 %r0, 256;", 55},
    {"bfind.s32 %r0, -5;", 2},
    {"bfind.shiftamt.u32 %r0, 0;", 0xffffffff},
    {"brev.b32 %r0, 0x00000013;", 0xc8000000},
    {"lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x1a;", 0x1a},
    {"dp4a.s32.u32 %r0, 0x01ff0203, 0xff020101, 1000;", 1000 + 255 - 2 + 2 + 3},
    {"dp4a.u32.s32 %r0, 0x000000ff, 0x000000ff, 0;", 0xffffff01},
    {"szext.wrap.s32 %r0, 0x18, 36;", 0xfffffff8},
    {"szext.clamp.u32 %r0, -1, 40;", 0xffffffff},
    {"szext.wrap.s32 %r0, -1, 0;", 0},
    {"bmsk.wrap.b32 %r0, 1, 2;", 6},
    {"bmsk.clamp.b32 %r0, 28, 40;", 0xf0000000},
    {"bmsk.clamp.b32 %r0, 32, 4;", 0},
    {"mov.b16 %h1, 1; mov.b16 %h2, -2; mov.b64 %d0, {%h1, %h2, %h2, %h1};", 0x0001fffefffe0001},
    {"mov.b64 %d1, 0x1122334455667788; mov.b64 {_, %r1}, %d1; mov.b32 %r0, %r1;", 0x11223344},
    {"setp.lt.s32 %p0, -1, 1;", 1},
    {"setp.lo.u32 %p0, -1, 1;", 0},
    {"setp.eq.s32 %p1, 0, 0; setp.gt.and.s16 %p0, 2, 1, !%p1;", 0},
    {"setp.gt.s32 %p1|%p2, 1, 2; xor.pred %p0, %p1, %p2;", 1},
    {"set.ge.u32.s64 %r0, 3, 3;", 0xffffffff},
    {"set.ne.f32.u32 %r0, 3, 4;", 0x3f800000},
    {"setp.ne.b32 %p1, 1, 1; mov.b32 %r0, 7; @%p1 mov.b32 %r0, 8; @!%p1 add.s32 %r0, %r0, 10;", 17},
};

static const row floats[] = {
    {"add.rn.f32 %r0, 0f3f800000, 0f33800000;", 0x3f800000}, /* 1 + 2^-24 is a tie */
    {"add.rp.f32 %r0, 0f3f800000, 0f33800000;", 0x3f800001},
    {"sub.rz.f32 %r0, 0f3f800000, 0f00000001;", 0x3f7fffff},
    {"sub.rm.f64 %d0, 0d3ff0000000000000, 0d3ff0000000000000;", 0x8000000000000000},
    {"mul.rn.f32 %r0, 0f00800000, 0f3f000000;", 0x00400000},
    {"mul.rn.ftz.f32 %r0, 0f80800000, 0f3f000000;", 0x80000000},
    {"add.rn.sat.f32 %r0, 0f3f800000, 0f3f800000;", 0x3f800000},
    {"fma.rn.f32 %r0, 0f3f800001, 0f3f800001, 0fbf800002;", 0x28800000}, /* 2^-46 */
    {"div.rn.f32 %r0, 0f3f800000, 0f40400000;", 0x3eaaaaab},
    {"div.rz.f32 %r0, 0f3f800000, 0f40400000;", 0x3eaaaaaa},
    {"rcp.rn.f64 %d0, 0d4008000000000000;", 0x3fd5555555555555},
    {"sqrt.rn.f32 %r0, 0f40000000;", 0x3fb504f3},
    {"sqrt.rn.f64 %d0, 0dbff0000000000000;", 0xfff8000000000000},
    {"add.rn.f32 %r0, 0fffc00123, 0f3f800000;", 0x7fffffff},
    {"min.f32 %r0, 0f7fc00000, 0f40000000;", 0x40000000},
    {"min.f32 %r0, 0f00000000, 0f80000000;", 0x80000000},
    {"max.f64 %d0, 0d8000000000000000, 0d0000000000000000;", 0},
    {"max.f32 %r0, 0f7fc00000, 0fffc00000;", 0x7fffffff},
    {"neg.f32 %r0, 0f00000000;", 0x80000000},
    {"abs.f64 %d0, 0dfff8000000000001;", 0xfff8000000000001},
    {"copysign.f32 %r0, 0fbf800000, 0f40000000;", 0xc0000000},
    {"testp.normal.f32 %p0, 0f80000000;", 1},
    {"testp.subnormal.f32 %p0, 0f007fffff;", 1},
    {"testp.finite.f64 %p0, 0d7ff0000000000000;", 0},
    {"setp.ne.f32 %p0, 0f7fc00000, 0f00000000;", 0},
    {"setp.neu.f32 %p0, 0f7fc00000, 0f00000000;", 1},
    {"setp.eq.f64 %p0, 0d8000000000000000, 0d0000000000000000;", 1},
    {"setp.gt.ftz.f32 %p0, 0f00000001, 0f00000000;", 0},
    {"mov.b32 %r1, 0x40003c00; mul.rn.f16x2 %r0, %r1, %r1;", 0x44003c00},
};

static const row conversions[] = {
    {"cvt.s32.s8 %r0, 0x180;", 0xffffff80},
    {"cvt.u64.s32 %d0, -1;", UINT64_MAX},
    {"cvt.s64.u16 %d0, -1;", 0xffff},
    {"cvt.u16.s8 %r0, -1;", 0xffff},
    {"cvt.sat.u8.s32 %r0, -5;", 0},
    {"cvt.sat.s16.u32 %h0, -5;", 0x7fff},
    {"cvt.sat.s8.s64 %r0, -500;", 0xffffff80},
    {"cvt.rni.s32.f32 %r0, 0f40200000;", 2}, /* 2.5 */
    {"cvt.rzi.s32.f32 %r0, 0fc0200000;", 0xfffffffe},
    {"cvt.rmi.s32.f32 %r0, 0fc0200000;", 0xfffffffd},
    {"cvt.rpi.u16.f32 %h0, 0f40200000;", 3},
    {"cvt.rzi.u32.f32 %r0, 0fc0200000;", 0},
    {"cvt.rzi.s32.f32 %r0, 0f4f000000;", 0x7fffffff},
    {"cvt.rzi.u64.f32 %d0, 0f7f800000;", UINT64_MAX},
    {"cvt.rzi.s32.f32 %r0, 0f7fc00000;", 0},
    {"cvt.rzi.s64.f32 %d0, 0f7fc00000;", 0x8000000000000000},
    {"cvt.rzi.u32.f64 %r0, 0d7ff8000000000000;", 0x80000000},
    {"cvt.rni.f32.f32 %r0, 0fbf000000;", 0x80000000},
    {"cvt.sat.f32.f32 %r0, 0f7fc00000;", 0},
    {"cvt.rn.f32.u64 %r0, 0x8000008000000001;", 0x5f000001},
    {"cvt.rz.f32.s32 %r0, 2147483647;", 0x4effffff},
    {"cvt.rm.f32.u64 %r0, 0;", 0},
    {"cvt.rm.f64.u64 %d0, -1;", 0x43efffffffffffff},
    {"cvt.rp.f32.f64 %r0, 0d3ff0000000000001;", 0x3f800001},
    {"cvt.f64.f32 %d0, 0f00000001;", 0x36a0000000000000},
    {"cvt.rn.f16.f32 %h0, 0f477ff000;", 0x7c00}, /* 65520 */
    {"cvt.rz.f16.f32 %h0, 0f7f000000;", 0x7bff},
    {"cvt.rn.f16.f32 %h0, 0f33000000;", 0}, /* 2^-25 */
    {"cvt.rm.f16.f32 %h0, 0fb3000000;", 0x8001},
    {"cvt.rn.f16.f64 %h0, 0d3ff0020000000001;", 0x3c01},
    {"cvt.rn.f16.f32 %h0, 0fffc00000;", 0x7fff},
    {"mov.b16 %h1, 0x8001; cvt.f32.f16 %r0, %h1;", 0xb3800000},
};

/* The buffer starts as the bytes 0x80, 0x81, and so on. */
static const row memory[] = {
    {"ld.global.s8 %r0, [%base+1];", 0xffffff81},
    {"ld.u16 %d0, [%base+2];", 0x8382},
    {"ld.global.nc.v2.u32 {%r1, %r2}, [%base+8]; sub.u32 %r0, %r2, %r1;", 0x04040404},
    {"st.volatile.global.v4.u8 [%base+4], {1, 2, 3, 4}; add.s64 %d1, %base, 8; ld.u32 %r0, [%d1+-4];", 0x04030201},
    {"st.shared.u32 [shared+4], 5; cvta.shared.u64 %d1, %slot; ld.u32 %r0, [%d1+4];", 5},
    {"mov.u32 %r1, shared; st.shared.u16 [%r1], 6; ld.shared.u16 %h0, [%slot];", 6},
    {".local .align 4 .b8 depot[8]; mov.u64 %d1, depot; cvta.local.u64 %d2, %d1; st.u32 [%d2+4], 9;"
     "ld.local.u32 %r0, [depot+4];",
     9},
    {"ld.const.u32 %r0, [table+4];", 20},
    {"ld.const.u32 %r0, [table+8];", 0},
    {"mov.u64 %d1, bytes; cvta.global.u64 %d1, %d1; ld.u16 %h0, [%d1];", 0x0201},
    {"{ .param .b32 x; .param .b32 y; st.param.b32 [x], 21; call.uni (y), twice, (x); ld.param.b32 %r0, [y]; }", 42},
    {"ld.shared.u32 %r0, [%slot];", 0xffffffff},
    {".local .b64 fresh; ld.local.u64 %d0, [fresh];", UINT64_MAX},
    {"mov.b32 %r0, %r5;", 0xffffffff},
};

static const char declarations[] =
    ".const .align 4 .u32 table[3] = {10, 20}; .global .align 2 .b8 bytes[2] = {1, 2};"
    ".func (.param .b32 result) twice(.param .b32 a) {"
    ".reg .b32 %r<2>; ld.param.b32 %r0, [a]; add.s32 %r1, %r0, %r0; st.param.b32 [result+0], %r1; ret; }";

static const char *store_for(const char *code) {
    const char *name = code + strlen(code);
    while (!(name[0] == '%' && name[2] == '0')) name--;
    return name[1] == 'p'   ? "selp.u64 %d0, 1, 0, %p0;"
           : name[1] == 'h' ? "cvt.u64.u16 %d0, %h0;"
           : name[1] == 'r' ? "cvt.u64.u32 %d0, %r0;"
                            : "";
}

static void check_rows(const row *rows, size_t count) {
    for (const row *r = rows; r < rows + count; r++) {
        char body[512];
        uint64_t buffer[3] = {0x8786858483828180, 0x8f8e8d8c8b8a8988};
        snprintf(body, sizeof body, "%s %s st.global.u64 [%%base+16], %%d0;", r->code, store_for(r->code));
        OK(run_body(declarations, body, 1, 1, buffer, sizeof buffer));
        if (buffer[2] != r->expected) fail_msg("%s gives %#llx", r->code, (unsigned long long)buffer[2]);
    }
}

static void results_follow_the_isa(void **state) {
    (void)state;
    check_rows(integers, COUNT(integers));
    check_rows(floats, COUNT(floats));
    check_rows(conversions, COUNT(conversions));
    check_rows(memory, COUNT(memory));
}

static void the_callers_rounding_mode_is_neither_used_nor_lost(void **state) {
    (void)state;
    fesetround(FE_UPWARD);
    check_rows(floats, COUNT(floats));
    int mode = fegetround();
    fesetround(FE_TONEAREST);
    assert_int_equal(mode, FE_UPWARD);
}

static void lanes_exchange_part_and_meet(void **state) {
    (void)state;
    static const int threads[] = {0, 7, 9, 31, 34};
    static const struct {
        const char *code;
        uint32_t expected[COUNT(threads)];
    } rows[] = {
        {"shfl.sync.up.b32 %r0, %t, 2, 0, -1;", {0, 5, 7, 29, 32}},
        {"shfl.sync.up.b32 %r0, %t, 2, 0x1800, -1;", {0, 5, 9, 29, 32}}, /* in segments of 8 */
        {"shfl.sync.down.b32 %r0, %t, 1, 31, -1;", {1, 8, 10, 31, 35}},
        {"shfl.sync.down.b32 %r1|%p0, %t, 1, 0x181f, -1; selp.b32 %r0, %r1, 99, %p0;", {1, 99, 10, 99, 35}},
        {"mov.b32 %r0, %t; shfl.sync.bfly.b32 %r0, %r0, 5, 31, -1;", {5, 2, 12, 26, 39}},
        {"shfl.sync.idx.b32 %r0, %t, 11, 0x181f, -1;", {3, 3, 11, 27, 35}},
        {"setp.lt.u32 %p0, %t, 3; vote.sync.ballot.b32 %r0, %p0, -1;", {7, 7, 7, 7, 0}},
        {"setp.lt.u32 %p0, %t, 3; vote.sync.any.pred %p1, %p0, -1; selp.b32 %r0, 1, 0, %p1;", {1, 1, 1, 1, 0}},
        {"setp.lt.u32 %p0, %t, 3; vote.sync.all.pred %p1, !%p0, -1; selp.b32 %r0, 1, 0, %p1;", {0, 0, 0, 0, 1}},
        {"setp.lt.u32 %p0, %t, 3; vote.sync.uni.pred %p1, %p0, -1; selp.b32 %r0, 1, 0, %p1;", {0, 0, 0, 0, 1}},
        {"mov.u32 %r1, %laneid; mov.u32 %r2, %ntid.x; mov.u32 %r3, %nctaid.x; mad.lo.u32 %r0, %r2, %r3, %r1;",
         {64, 71, 73, 95, 66}},
        /* 0 + 1 + ... + t */
        {"mov.b32 %r0, 0; mov.b32 %r1, %t; again: add.u32 %r0, %r0, %r1; sub.u32 %r1, %r1, 1;"
         "setp.gt.s32 %p0, %r1, 0; @%p0 bra again;",
         {0, 28, 45, 496, 595}},
        /* The shuffle waits for lanes whose detour lies after it. */
        {"mov.b32 %r1, 1; setp.eq.u32 %p0, %t, 6; @%p0 bra detour; back: shfl.sync.bfly.b32 %r0, %r1, 1, 31, -1;"
         "bra.uni end; detour: mov.b32 %r1, 2; bra.uni back; end:",
         {1, 2, 1, 1, 1}},
        {"rem.u32 %r1, %t, 3; list: .branchtargets two, one, end; mov.b32 %r0, 0; brx.idx %r1, list;"
         "two: add.u32 %r0, %r0, 1; one: add.u32 %r0, %r0, 1; end:",
         {2, 1, 2, 1, 1}},
        {"st.shared.u32 [%slot], %t; bar.sync 0; xor.b64 %slot, %slot, 128; ld.shared.u32 %r0, [%slot];",
         {32, 39, 41, 63, 2}},
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        char body[512];
        uint32_t words[64] = {0};
        snprintf(body, sizeof body, "%s st.global.u32 [%%own], %%r0;", rows[i].code);
        OK(run_body("", body, 1, 64, words, sizeof words));
        for (size_t k = 0; k < COUNT(threads); k++)
            if (words[threads[k]] != rows[i].expected[k])
                fail_msg("%s gives %u in thread %d", rows[i].code, words[threads[k]], threads[k]);
    }
}

static void doubtful_ptx_is_refused(void **state) {
    (void)state;
    static const char *const rows[][2] = {
        {"add.f32 %r0, %r1, %r2;", "PTX line 10: add.f32 names no rounding"},
        {"mul.f64 %d0, %d1, %d2;", "names no rounding"},
        {"ex2.approx.f32 %r0, %r1;", "approximate"},
        {"div.full.f32 %r0, %r1, %r2;", "approximate"},
        {"atom.global.add.u32 %r0, [%base], 1;", "unknown"},
        {"ld.global.odd.u32 %r0, [%base];", "the .odd of"},
        {"cvt.f32.f64 %r0, %d0;", "wrong rounding"},
        {"add.s32 %r0, %d0, 1;", "%d0 has the wrong type"},
        {"mov.u32 %r8, 1;", "'%r8' is no known"},
        {"mov.u32 %r0, %clock;", "'%clock' is no known"},
        {"bra nowhere;", "no label nowhere"},
        {"call.uni missing;", "missing is not defined"},
        {"st.const.u32 [table], 1;", "read-only"},
        {"ld.global.u32 %r0, [shared];", "not in the space"},
        {"{", "ends too soon"},
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        CUmodule module;
        char log[200];
        int options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
        void *values[] = {log, as_pointer(sizeof log)};
        CUresult result = cuModuleLoadDataEx(&module, module_text(declarations, rows[i][0]), 2, options, values);
        assert_int_equal(result, CUDA_ERROR_INVALID_PTX);
        expect_complaint(rows[i][1]);
        assert_string_equal(log, emulator_last_complaint());
        assert_int_equal(AT(values[1]), strlen(log));
    }
}

int test_instructions(void) {
    const struct CMUnitTest instructions[] = {
        CASE(results_follow_the_isa),
        CASE(the_callers_rounding_mode_is_neither_used_nor_lost),
        CASE(lanes_exchange_part_and_meet),
        CASE(doubtful_ptx_is_refused),
    };
    return cmocka_run_group_tests(instructions, NULL, NULL);
}

/* Written by coefficients.py. Each pair is for f32, then f64. */
#pragma once
#include "passes/math/math.h"
// clang-format off

/* ln 2 */
static const polynomial LN2_PARTS[] = {
    {2, (const double[]){
        0x1.62e0000000000p-1, 0x1.0bfbe80000000p-15,
    }},
    {2, (const double[]){
        0x1.62e42fefa4000p-1, -0x1.8432a1b0e2634p-43,
    }},
};

/* pi / 2 */
static const polynomial HALF_PI_PARTS[] = {
    {3, (const double[]){
        0x1.921fb60000000p+0, -0x1.777a5c0000000p-25, -0x1.ee59da0000000p-50,
    }},
    {3, (const double[]){
        0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110,
    }},
};

/* pi / 2, for targets that round their products */
static const polynomial HALF_PI_SHORT_PARTS[] = {
    {4, (const double[]){
        0x1.9220000000000p+0, -0x1.2c00000000000p-18, 0x1.1100000000000p-26, 0x1.68c2340000000p-39,
    }},
    {4, (const double[]){
        0x1.921fb58000000p+0, -0x1.dde973c000000p-27, -0x1.cb3b399c00000p-55, -0x1.747f23e32ed70p-87,
    }},
};

/* 2 / pi in words of 32 bits, the first of them before the point */
static const uint32_t TWO_OVER_PI_WORDS[] = {
    0x00000000, 0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab,
    0xdebbc561, 0xb7246e3a, 0x424dd2e0, 0x06492eea, 0x09d1921c, 0xfe1deb1c, 0xb129a73e, 0xe88235f5,
    0x2ebb4484, 0xe99c7026, 0xb45f7e41, 0x3991d639, 0x835339f4, 0x9c845f8b, 0xbdf9283b, 0x1ff897ff,
    0xde05980f, 0xef2f118b, 0x5a0a6d1f, 0x6d367ecf, 0x27cb09b7, 0x4f463f66, 0x9e5fea2d, 0x7527bac7,
    0xebe5f17b, 0x3d0739f7, 0x8a5292ea, 0x6bfb5fb1, 0x1f8d5d08, 0x56033046, 0xfc7b6bab,
};

/* 2 / 3 */
static const polynomial TWO_THIRDS_PARTS[] = {
    {2, (const double[]){
        0x1.5555560000000p-1, -0x1.5555560000000p-26,
    }},
    {2, (const double[]){
        0x1.5555555555555p-1, 0x1.5555555555555p-55,
    }},
};

/* (exp(r) - 1 - r) / r^2 */
static const polynomial EXP_TAIL[] = {
    {5, (const double[]){
        0x1.0000000000000p-1, 0x1.5554ac0000000p-3, 0x1.5554f00000000p-5, 0x1.122a2a0000000p-7,
        0x1.6d43940000000p-10,
    }},
    {11, (const double[]){
        0x1.0000000000000p-1, 0x1.5555555555559p-3, 0x1.5555555555557p-5, 0x1.111111110f63ep-7,
        0x1.6c16c16c15771p-10, 0x1.a01a01b012868p-13, 0x1.a01a01ab1b74ap-16, 0x1.71ddf7de5c3ccp-19,
        0x1.27e4d12ba1130p-22, 0x1.af5f9166805e5p-26, 0x1.1f8413aa2dd63p-29,
    }},
};

/* (2^r - 1) / r */
static const polynomial EXP2_SLOPE[] = {
    {6, (const double[]){
        0x1.62e4300000000p-1, 0x1.ebfbe00000000p-3, 0x1.c6af9c0000000p-5, 0x1.3b2a540000000p-7,
        0x1.5ef5d00000000p-10, 0x1.44175e0000000p-13,
    }},
    {12, (const double[]){
        0x1.62e42fefa39efp-1, 0x1.ebfbdff82c58fp-3, 0x1.c6b08d704a1d0p-5, 0x1.3b2ab6fba4d46p-7,
        0x1.5d87fe7875782p-10, 0x1.430912f8c2fe2p-13, 0x1.ffcbfd4249b76p-17, 0x1.62c020e4f86ddp-20,
        0x1.b5234280152fcp-24, 0x1.e4d407e19bab6p-28, 0x1.ec56d001efe46p-32, 0x1.bdeac2a791191p-36,
    }},
};

/* (2 atanh(s) / s - 2) / s^2, in s^2 */
static const polynomial ATANH_TAIL[] = {
    {3, (const double[]){
        0x1.55557c0000000p-1, 0x1.995d420000000p-2, 0x1.3205b60000000p-2,
    }},
    {7, (const double[]){
        0x1.5555555555595p-1, 0x1.999999997f197p-2, 0x1.249249428fe16p-2, 0x1.c71c518da1c89p-3,
        0x1.746657c6519bcp-3, 0x1.399f3e11b0ad9p-3, 0x1.2f1e74e0ad50dp-3,
    }},
};

/* (2 atanh(s) / s - 2 - 2 s^2 / 3) / s^4, in s^2 */
static const polynomial ATANH_FAR_TAIL[] = {
    {3, (const double[]){
        0x1.999a040000000p-2, 0x1.24511c0000000p-2, 0x1.dfdcf20000000p-3,
    }},
    {8, (const double[]){
        0x1.9999999999995p-2, 0x1.2492492493157p-2, 0x1.c71c71c562da7p-3, 0x1.745d183ecf8dcp-3,
        0x1.3b135fb7f4126p-3, 0x1.11211ebc97ff1p-3, 0x1.de240aae6feb7p-4, 0x1.eb88bb74a01f7p-4,
    }},
};

/* (atan(t) / t - 1) / t^2, in t^2 */
static const polynomial ATAN_TAIL[] = {
    {8, (const double[]){
        -0x1.5554d60000000p-2, 0x1.9977de0000000p-3, -0x1.23022c0000000p-3, 0x1.b49da60000000p-4,
        -0x1.34c8700000000p-4, 0x1.60b1740000000p-5, -0x1.0a97360000000p-6, 0x1.7bafe00000000p-9,
    }},
    {20, (const double[]){
        -0x1.5555555555522p-2, 0x1.9999999995164p-3, -0x1.2492492371733p-3, 0x1.c71c717cddaf8p-4,
        -0x1.745d117d84af6p-4, 0x1.3b13647ab07fcp-4, -0x1.110e4080760efp-4, 0x1.e1bae6ec3e99ep-5,
        -0x1.ae5b36241ef7bp-5, 0x1.82d01d9146ac1p-5, -0x1.5988753a420fdp-5, 0x1.2bf74338df2d6p-5,
        -0x1.e94e0fe7be15fp-6, 0x1.676c587f5ad2fp-6, -0x1.c60bc9d0a1defp-7, 0x1.d59962d2ad472p-8,
        -0x1.780ee16770454p-9, 0x1.b0f185fa67115p-11, -0x1.3c99bdf631f79p-13, 0x1.b7c55a6d9bcd4p-17,
    }},
};

/* (sin(r) / r - 1) / r^2, in r^2 */
static const polynomial SIN_TAIL[] = {
    {3, (const double[]){
        -0x1.5555440000000p-3, 0x1.1106e20000000p-7, -0x1.992a900000000p-13,
    }},
    {6, (const double[]){
        -0x1.5555555555548p-3, 0x1.111111110f74fp-7, -0x1.a01a019beea53p-13, 0x1.71de355a95e44p-19,
        -0x1.ae5e4ff5d7264p-26, 0x1.5d8ca36ded477p-33,
    }},
};

/* (cos(r) - 1) / r^2, in r^2 */
static const polynomial COS_TAIL[] = {
    {4, (const double[]){
        -0x1.0000000000000p-1, 0x1.55554a0000000p-5, -0x1.6c0c2a0000000p-10, 0x1.99e8c80000000p-16,
    }},
    {7, (const double[]){
        -0x1.0000000000000p-1, 0x1.555555555554bp-5, -0x1.6c16c16c1502bp-10, 0x1.a01a019c91fc8p-16,
        -0x1.27e4f7f39861ep-22, 0x1.1ee9dcfb2576ep-29, -0x1.8fa6f70cbee39p-37,
    }},
};

/* -log2(erfc(x)) / x - 1, up to where erf rounds to 1 */
static const polynomial LOG_ERFC[] = {
    {8, (const double[]){
        0x1.417d0a0000000p-1, 0x1.d63e2e0000000p-1, 0x1.2fc8d00000000p-3, -0x1.c8d42c0000000p-6,
        0x1.4235660000000p-12, 0x1.d76a920000000p-10, -0x1.1ed0180000000p-11, 0x1.e9ce2e0000000p-15,
    }},
    {24, (const double[]){
        0x1.417d07b1a0659p-1, 0x1.d63ed74995944p-1, 0x1.2fa7eecb21e65p-3, -0x1.c4242d023beefp-6,
        -0x1.3c77031bfc5ddp-12, 0x1.40bf69e20ae64p-9, -0x1.be5eb68013aaep-11, 0x1.398f0be03d9e2p-15,
        0x1.85be6f38b5173p-14, -0x1.65aa4c3f94c15p-15, 0x1.2fd16a6a450e7p-18, 0x1.32c6748e3c19dp-18,
        -0x1.909adeab8919ep-19, 0x1.cb4e4500f538bp-21, -0x1.2d1c8ddcaa1a7p-25, -0x1.7456f91d1eb7ap-24,
        0x1.93ba49a858a59p-25, -0x1.fa34f1adea2c2p-27, 0x1.bbe1cd52f7337p-29, -0x1.1a5b5c7656276p-31,
        0x1.019a6ec24e8aep-34, -0x1.412591d5584a9p-38, 0x1.eb3a00a248448p-43, -0x1.5c1e3edc1bbe3p-48,
    }},
};
// clang-format on

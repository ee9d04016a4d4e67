/* The commands that link main.c with model.o for another machine and, where that can be emulated, run it. */
#pragma once

#define WARNINGS " -O1 -Wall -Wextra -Werror -I" DRIVER_DIR " -I" SOURCE_DIR "/runtime/include "
#define CLANG "${CLANG:-clang-19} -fuse-ld=lld main.c model.o" WARNINGS
/* GCC 12 and QEMU 7 know no Cortex-M85, whose instructions are the M55's. */
#define AS_THE_HEADER_SAYS "$(sed -n 's/m85/m55/; s/.*Link with: //p' model.h)" WARNINGS
#define ALONE "-ffreestanding -nostdlib "
#define RUN " && timeout 300 "

#define ON_LINUX(triple, emulator) CLANG "--target=" triple " -static -pthread -o program" RUN emulator " ./program"
#define ON_X86(cpu) CLANG "-pthread -o program" RUN "qemu-x86_64 -cpu " cpu " ./program"
#define ON_AARCH64(cpu) ON_LINUX("aarch64-linux-gnu", "qemu-aarch64 -cpu " cpu)
#define ON_ARMV7(cpu) ON_LINUX("arm-linux-gnueabihf", "qemu-arm -cpu " cpu)
#define ON_RISCV64(more) ON_LINUX("riscv64-linux-gnu", "qemu-riscv64 -cpu rv64" more)
#define ON_RISCV32(more)                                                                                               \
    AS_THE_HEADER_SAYS ALONE "-Wl,-e,start,--no-relax,--no-warn-rwx-segments -lgcc -o program" RUN                     \
                             "qemu-riscv32 -cpu rv32" more " ./program > results.bin"
#define WITH_VECTORS ",v=true,vext_spec=v1.0"
#define ON_NODE CLANG "--target=wasm32 " ALONE "-Wl,--no-entry -o program.wasm" RUN "node " DRIVER_DIR "/run.js"

#define ON_BOARD(board, vectors, flash, ram)                                                                           \
    AS_THE_HEADER_SAYS ALONE "-Wl,--defsym=VECTORS=" vectors ",--defsym=FLASH=" flash ",--defsym=RAM=" ram             \
                             " -T " DRIVER_DIR "/board.ld -lgcc -o program" RUN "qemu-system-arm -M " board            \
                             " -icount shift=0 -semihosting -display none -serial none -monitor none -kernel program"
#define ON_MPS2(image) ON_BOARD("mps2-" image, "0", "0", "0x20000000")
/* It faults on a word that is not aligned. */
#define ON_M0                                                                                                          \
    ON_BOARD("microbit -global nrf51-soc.flash-size=4194304 -global nrf51-soc.sram-size=4194304", "0", "0",            \
             "0x20000000")
#define ON_M33 ON_BOARD("mps2-an505", "0x10000000", "0x10000000", "0x38000000")
#define ON_M55 ON_BOARD("mps3-an547", "0", "0x60000000", "0x61000000")

#define WINE "env WINEPREFIX=" BUILD_DIR "/wine WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml= wine program.exe"
#define CLANG_CL "${CLANG:-clang-19} --driver-mode=cl --target=x86_64-pc-windows-msvc /W4 /WX /clang:-ffreestanding "
#define MINGW_LIBRARY(name) "$(x86_64-w64-mingw32-gcc -print-file-name=lib" name ".a) "
#define ON_WINE_AS_MSVC                                                                                                \
    "echo '#include \"model.h\"' > user.cpp && " CLANG_CL "/Zs user.cpp && " CLANG_CL                                  \
    "-fuse-ld=lld /std:c11 /O1 /GS- /I" DRIVER_DIR                                                                     \
    " main.c model.o /Feprogram.exe /link /nodefaultlib /entry:start /subsystem:console " MINGW_LIBRARY("kernel32")    \
        MINGW_LIBRARY("gcc") "/alternatename:__chkstk=___chkstk_ms" RUN WINE " > results.bin"
#define ON_WINE_AS_MINGW AS_THE_HEADER_SAYS "-o program.exe" RUN WINE

/* The linker refuses an object for another architecture or system, or a later version. */
#define LINK_FOR_APPLE(triple) CLANG "--target=" triple " " ALONE "-shared -Wl,-fatal_warnings -o program"
#define LINK_FOR_ANDROID(cpu) CLANG "--target=" cpu "-linux-android21 " ALONE "-shared -Wl,-z,defs,-z,text -o program"
#define LINK_FOR_WINDOWS_ON_ARM(abi) CLANG "--target=aarch64-pc-windows-" abi " " ALONE "-shared -o program.dll"

typedef struct machine {
    const char *triple, *cpu, *command;
} machine;

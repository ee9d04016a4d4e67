/* QEMU's mps2-an386. The emulator loads each section to its place and zeroes the rest, so there is no start-up code. */
MEMORY {
    FLASH (rx) : ORIGIN = 0, LENGTH = 4M
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 4M
}
ENTRY(reset)
SECTIONS {
    .text : { LONG(ORIGIN(RAM) + LENGTH(RAM)) KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .data : { *(.data*) *(.got*) } > RAM
    .bss : { *(.bss*) } > RAM
    /DISCARD/ : { *(.ARM.exidx*) }
}

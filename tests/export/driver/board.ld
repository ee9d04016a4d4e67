/* QEMU's Cortex-M boards; the linker's command defines where each has its memory. The emulator loads each section to
 * its place and zeroes the rest, so there is no start-up code. */
ENTRY(reset)
SECTIONS {
    .vectors VECTORS : { LONG(RAM + 0x200000) KEEP(*(.vectors)) }
    .text FLASH + 0x100 : { *(.text*) *(.rodata*) }
    .bss RAM : { *(.bss*) }
    .data : { *(.data*) *(.got*) }
    /DISCARD/ : { *(.ARM.exidx*) }
}

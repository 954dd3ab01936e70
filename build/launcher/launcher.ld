/* Only code, which runs at any address, with the entry point first. Any data fails the link. */
ENTRY(_start)
SECTIONS {
    . = 0;
    .text : { KEEP(*(.text.start)) *(.text*) }
    .data : { *(.rodata* .data* .bss*) }
    /DISCARD/ : { *(.comment .note* .eh_frame*) }
}
ASSERT(SIZEOF(.data) == 0, "the launcher's data belongs in its table")

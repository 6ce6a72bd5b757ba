/* The harness comes first, so that the symbols enclose only the model and what it takes from the C library.
   The addresses VECTORS and LARGE_MEMORY, that of the board's largest RAM, are defined on the command line. */
ENTRY(reset)
SECTIONS {
    .vectors VECTORS : { KEEP(*(.vectors)) }
    .text LARGE_MEMORY : {
        *harness.o(.text* .rodata*)
        code_start = .;
        *(.text*)
        code_end = .;
    }
    .rodata : ALIGN(16) { constants_start = .; *(.rodata*) constants_end = .; }
    .data : ALIGN(4096) { *(.data*) }
    .bss : { *(.bss* COMMON) }
    image_end = .;
    /DISCARD/ : { *(.ARM.exidx*) }
    stack_bottom = 0x20000000;
    stack_top = stack_bottom + 16K;
    ASSERT(image_end - LARGE_MEMORY <= 16M, "the model is too large for the board")
}

"""Generated code in a program of the user's, on this machine or in QEMU."""

import re
import subprocess
from pathlib import Path

from tensorferry.codegen.select.cortex_m import PROCESSORS

from support import need_program
from support.c_code import WARNINGS
from support.fused_graphs import RandomNetwork

STARTUP = Path(__file__).parents[2] / "examples/cortex_m/startup.c"
MEMORY = """
MEMORY {
    FLASH : ORIGIN = 0, LENGTH = 256K
    RAM : ORIGIN = 0x20000000, LENGTH = 256K
    QSPI : ORIGIN = 0x21000000, LENGTH = 1M
}
ENTRY(reset)
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text* .rodata*) } > FLASH
    .data : { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
    .bss : { bss_start = .; *(.bss*) bss_end = .; } > RAM
    .qspi : { qspi_start = .; *(.qspi) qspi_end = .; } > QSPI
    data_in_flash = LOADADDR(.data);
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
"""
HEAD = """
#include <stdio.h>
#include <string.h>
#include "net.h"
void print(const char *text);
__attribute__((aligned(64), unused)) static uint8_t arena[NET_ARENA_BYTES];
"""


def small_network(quantized=True):
    """Its layers are named first, second and third, and the second has by far the most work."""
    net = RandomNetwork(3, quantized)
    x = net.input(1, 12, 8, 3)
    for name, channels, kernel in (("first", 8, 1), ("second", 16, 5), ("third", 4, 1)):
        net.b.name = name
        x = net.same_size(x, channels, kernel)
    return net.graph([x])


def run_here(folder, program, *flags):
    """What the program prints."""
    (folder / "main.c").write_text(f"{HEAD}void print(const char *text) {{ fputs(text, stdout); }}\n{program}")
    options = [*WARNINGS.split(), "-std=c99", "-pedantic", *flags]
    subprocess.run([need_program("gcc"), *options, "net.c", "main.c", "-lm", "-o", "main"], cwd=folder, check=True)
    return subprocess.run([folder / "main"], cwd=folder, check=True, capture_output=True, text=True).stdout


def run_in_qemu(folder, program, *flags):
    """On a Cortex-M4, whose clock counts instructions."""
    (folder / "main.c").write_text(HEAD + program)
    (folder / "memory.ld").write_text(MEMORY)
    processor = PROCESSORS["cortex-m4"]
    options = [*processor.flags, *WARNINGS.split(), "-O2", "-nostartfiles", "-T", "memory.ld", *flags]
    compiler = need_program("arm-none-eabi-gcc")
    subprocess.run([compiler, *options, "net.c", "main.c", STARTUP, "-lm", "-o", "main.elf"], cwd=folder, check=True)
    command = [need_program("qemu-system-arm"), "-M", processor.board.name, "-nic", "none", "-display", "none"]
    command += ["-monitor", "none", "-serial", "none", "-semihosting", "-icount", "shift=7,align=off,sleep=off"]
    done = subprocess.run([*command, "-kernel", "main.elf"], cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return re.sub("qemu-system-arm: warning.*\n", "", done.stderr)

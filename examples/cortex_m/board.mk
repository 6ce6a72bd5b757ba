# Builds $(MODEL).c and main.c into a bare-metal program, and runs that in QEMU.
CPU ?= cortex-m4
TENSORFERRY ?= $(firstword $(wildcard ../../.venv/bin/tensorferry) tensorferry)
BUILD ?= build/$(CPU)

BOARD_cortex-m4 := mps2-an386
BOARD_cortex-m7 := mps2-an500
BOARD_cortex-m55 := mps3-an547
FLAGS := -mcpu=$(CPU) -mthumb -mfloat-abi=hard -O2 -Wall -Wextra

.PHONY: run
run: $(BUILD)/$(MODEL).elf
	qemu-system-arm -M $(BOARD_$(CPU)) -nic none -display none -monitor none -serial none -semihosting -kernel $<

$(BUILD)/$(MODEL).elf: $(BUILD)/$(MODEL).c main.c ../cortex_m/startup.c ../cortex_m/memory.ld
	arm-none-eabi-gcc $(FLAGS) -I $(BUILD) $(filter %.c,$^) -nostartfiles -T $(filter %.ld,$^) -lm -o $@

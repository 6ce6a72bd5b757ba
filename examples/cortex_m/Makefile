# Converts the example model, builds it into a bare-metal program, and runs that in QEMU.
CPU ?= cortex-m4
TENSORFERRY ?= $(firstword $(wildcard ../../.venv/bin/tensorferry) tensorferry)
BUILD ?= build/$(CPU)

BOARD_cortex-m4 := mps2-an386
BOARD_cortex-m7 := mps2-an500
BOARD_cortex-m55 := mps3-an547
FLAGS := -mcpu=$(CPU) -mthumb -mfloat-abi=hard -O2 -Wall -Wextra

.PHONY: run
run: $(BUILD)/digits.elf
	qemu-system-arm -M $(BOARD_$(CPU)) -nic none -display none -monitor none -serial none -semihosting -kernel $<

$(BUILD)/digits.elf: $(BUILD)/digits.c main.c startup.c memory.ld
	arm-none-eabi-gcc $(FLAGS) -I $(BUILD) $(filter %.c,$^) -nostartfiles -T memory.ld -o $@

$(BUILD)/digits.c: ../digits/digits.keras ../digits/calibration.npy
	mkdir -p $(BUILD)
	$(TENSORFERRY) convert $< $@ --cpu $(CPU) --quantize int8 --calibration $(word 2,$^) --io-type int8

MODEL := digits
include board.mk

$(BUILD)/digits.c: ../digits/digits.keras ../digits/calibration.npy
	mkdir -p $(BUILD)
	$(TENSORFERRY) convert $< $@ --cpu $(CPU) --quantize int8 --calibration $(word 2,$^) --io-type int8

MODEL := whistle
include ../cortex_m/board.mk

$(BUILD)/whistle.c: whistle.keras calibration.wav
	mkdir -p $(BUILD)
	$(TENSORFERRY) convert $< $@ --cpu $(CPU) --stream 1:128 --quantize int8 --calibration calibration.wav

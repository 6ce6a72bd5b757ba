MODEL := shapes
include ../cortex_m/board.mk

$(BUILD)/shapes.c: shapes.tflite
	mkdir -p $(BUILD)
	$(TENSORFERRY) convert $< $@ --cpu $(CPU) --rows --max-ram 6kB

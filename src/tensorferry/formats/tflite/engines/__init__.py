"""The programs that run or compile a TFLite file, for the check."""

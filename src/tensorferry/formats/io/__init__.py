"""Files and protocol buffers."""

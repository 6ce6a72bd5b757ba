"""C source that needs nothing but libc."""

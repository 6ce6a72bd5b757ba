"""WebAssembly: generated C, compiled, with a JavaScript module that loads it."""

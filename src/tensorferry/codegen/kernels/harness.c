/* Runs a model as often as its argument says, from the standard input to the standard output. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

#define READ(tensor, bytes) failed |= fread(tensor(arena), 1, bytes, stdin) != bytes;
#define WRITE(tensor, bytes) failed |= fwrite(tensor(arena), 1, bytes, stdout) != bytes;

static int is_tracing;
static unsigned char memory[HARNESS_ARENA_SIZE] __attribute__((aligned(64)));

/* A second argument asks for each layer's number and result, before the outputs. A number of -1 ends them. */
void observe(int tensor, const void *data, int bytes) {
    const int32_t number = tensor;
    if (is_tracing) fwrite(&number, sizeof number, 1, stdout), fwrite(data, 1, (size_t)bytes, stdout);
}

int main(int count, char **arguments) {
    void *const arena = memory;
    int failed = 0;
    is_tracing = count > 2;
    if (count < 2) return 2;
#ifdef _WIN32
    _setmode(_fileno(stdin), _O_BINARY), _setmode(_fileno(stdout), _O_BINARY);
#endif
    memset(arena, 0xFF, HARNESS_ARENA_SIZE); /* As floats these are NaNs, which show if they are used. */
    HARNESS_INIT(arena);
    for (int calls = atoi(arguments[1]); calls > 0 && !failed; calls--) {
        HARNESS_EACH_INPUT(READ)
        HARNESS_RUN(arena);
        observe(-1, arena, 0);
        HARNESS_EACH_OUTPUT(WRITE)
    }
    return failed;
}

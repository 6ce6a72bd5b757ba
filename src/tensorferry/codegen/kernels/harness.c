/* Runs a model as often as its argument says, from the standard input to the standard output. */
#define _POSIX_C_SOURCE 200112L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

#define READ(tensor, bytes) failed |= fread(tensor(arena), 1, bytes, stdin) != bytes;
#define WRITE(tensor, bytes) failed |= fwrite(tensor(arena), 1, bytes, stdout) != bytes;

static int is_tracing;

/* A second argument asks for each layer's number and result, before the outputs. A number of -1 ends them. */
void observe(int tensor, const void *data, int bytes) {
    const int32_t number = tensor;
    if (is_tracing) fwrite(&number, sizeof number, 1, stdout), fwrite(data, 1, (size_t)bytes, stdout);
}

int main(int count, char **arguments) {
    void *arena;
    int failed = 0;
    is_tracing = count > 2;
    if (count < 2 || posix_memalign(&arena, 64, HARNESS_ARENA_BYTES)) return 2;
    memset(arena, 0xFF, HARNESS_ARENA_BYTES); /* As floats these are NaNs, which show if they are used. */
    HARNESS_INIT(arena);
    for (int calls = atoi(arguments[1]); calls > 0 && !failed; calls--) {
        HARNESS_EACH_INPUT(READ)
        HARNESS_RUN(arena);
        observe(-1, arena, 0);
        HARNESS_EACH_OUTPUT(WRITE)
    }
    free(arena);
    return failed;
}

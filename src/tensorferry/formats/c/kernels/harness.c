/* Runs a model as often as its argument says, from the standard input to the standard output. */
#define _POSIX_C_SOURCE 200112L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

#define READ(tensor, bytes) failed |= fread(tensor(arena), 1, bytes, stdin) != bytes;
#define WRITE(tensor, bytes) failed |= fwrite(tensor(arena), 1, bytes, stdout) != bytes;

int main(int count, char **arguments) {
    void *arena;
    int failed = 0;
    if (count != 2 || posix_memalign(&arena, 64, HARNESS_ARENA_BYTES)) return 2;
    memset(arena, 0xFF, HARNESS_ARENA_BYTES); /* As floats these are NaNs, which show if they are used. */
    HARNESS_INIT(arena);
    for (int calls = atoi(arguments[1]); calls > 0 && !failed; calls--) {
        HARNESS_EACH_INPUT(READ)
        HARNESS_RUN(arena);
        HARNESS_EACH_OUTPUT(WRITE)
    }
    free(arena);
    return failed;
}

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

/* A second argument asks for each result's number, size and bytes, before the outputs. A number of -1 ends them. */
void observe(int tensor, const void *data, int bytes) {
    const int32_t head[] = {tensor, bytes};
    if (is_tracing) fwrite(head, sizeof head, 1, stdout), fwrite(data, 1, (size_t)bytes, stdout);
}

#ifdef HARNESS_LOAD
static int load_weights(void *arena) {
    char *const block = (char *)malloc((size_t)HARNESS_WEIGHTS_BYTES + 64);
    FILE *const file = fopen(HARNESS_WEIGHTS_FILE, "rb");
    if (!block || !file) return 1;
    static char *weights; /* They are needed to the end. */
    weights = block + -(uintptr_t)block % 64;
    const size_t bytes = fread(weights, 1, HARNESS_WEIGHTS_BYTES, file);
    return fclose(file) || HARNESS_LOAD(arena, weights, bytes);
}
#endif

int main(int count, char **arguments) {
    void *const arena = memory;
    int failed = 0;
    is_tracing = count > 2;
    if (count < 2) return 2;
#ifdef _WIN32
    _setmode(_fileno(stdin), _O_BINARY), _setmode(_fileno(stdout), _O_BINARY);
#endif
    memset(arena, 0xFF, HARNESS_ARENA_SIZE); /* As floats these are NaNs, which show if they are used. */
#ifdef HARNESS_LOAD
    if (load_weights(arena)) return 3;
#endif
#ifdef HARNESS_SELF_TEST
    if (!atoi(arguments[1]) && HARNESS_SELF_TEST(arena)) return fputs("the model fails its self-test\n", stderr), 4;
#endif
    HARNESS_INIT(arena);
    for (int calls = atoi(arguments[1]); calls > 0 && !failed; calls--) {
        HARNESS_EACH_INPUT(READ)
#ifdef HARNESS_ROWS
        for (int left = HARNESS_ROWS; left--;) {
            HARNESS_NEXT_ROW(READ)
            failed |= HARNESS_RUN(arena) != !left;
        }
#else
        HARNESS_RUN(arena);
#endif
        observe(-1, arena, 0);
        HARNESS_EACH_OUTPUT(WRITE)
    }
    return failed;
}

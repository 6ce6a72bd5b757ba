/* What a module exports. FINGERPRINT comes from the command line. */
#define TF_OBSERVER observe
#include "net.c"

#define EXPORT(name) __attribute__((export_name(#name)))

enum { PAGE_BYTES = 65536 };

static uint8_t arena[NET_ARENA_BYTES] __attribute__((aligned(64)));
static uintptr_t log_end;

/* Logs each result's number, size and bytes. That is off, and costs one test a layer, until `log_from` is called. */
__attribute__((noinline)) void observe(int tensor, const void *data, int bytes) {
    if (!log_end) return;
    const int32_t head[] = {tensor, bytes};
    const size_t pages = (size_t)(((uint64_t)log_end + sizeof head + (size_t)bytes) / PAGE_BYTES + 1);
    const size_t present = __builtin_wasm_memory_size(0);
    if (pages > present && __builtin_wasm_memory_grow(0, pages - present) == SIZE_MAX) __builtin_trap();
    memcpy((void *)log_end, head, sizeof head);
    memcpy((void *)(log_end + sizeof head), data, (size_t)bytes);
    log_end += sizeof head + (size_t)bytes;
}

/* Starts a log at the end of the memory, or none at 0. Gives the end of the last one. */
EXPORT(log_from) uintptr_t export_log_from(uintptr_t start) {
    const uintptr_t end = log_end;
    log_end = start;
    return end;
}

EXPORT(fingerprint) int32_t export_fingerprint(void) { return FINGERPRINT; }

EXPORT(arena) void *export_arena(void) { return arena; }

EXPORT(arena_bytes) int32_t export_arena_bytes(void) { return NET_ARENA_BYTES; }

EXPORT(reset) void export_reset(void) { net_init(arena); }

EXPORT(run) void export_run(void) { net_run(arena); }

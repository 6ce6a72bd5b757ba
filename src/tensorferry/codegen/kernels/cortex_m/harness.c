/* Runs a model on a board of QEMU's, from the standard input to the standard output, and measures it.
   The input starts with the number of calls, and the output ends with a `struct report`. */
#include <stdint.h>

#include "harness.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define HUNDREDTHS REGISTER(BOARD_CLOCKS + 0x14)
#define TICKS REGISTER(BOARD_CLOCKS + 0x18)
#define PAINT 0xA5C3E187u
#define FENCE_WORDS 16

enum { OPEN = 1, PRINT = 4, WRITE = 5, READ = 6, EXIT = 0x20 };

/* The times are those of the last call. */
struct report {
    uint32_t ticks, hundredths, code_bytes, constant_bytes, stack_bytes;
};

extern char code_start[], code_end[], constants_start[], constants_end[];
extern uint32_t stack_bottom[], stack_top[];

static uint32_t memory[FENCE_WORDS + (HARNESS_ARENA_SIZE + 3) / 4 + FENCE_WORDS] __attribute__((aligned(64)));

static uintptr_t ask_host(uintptr_t operation, const void *arguments) {
    register uintptr_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static void stop(const char *problem) {
    const uintptr_t arguments[] = {0x20026, problem != 0};
    if (problem) ask_host(PRINT, problem);
    for (;;) ask_host(EXIT, arguments);
}

static uintptr_t open_console(uintptr_t mode) {
    const uintptr_t arguments[] = {(uintptr_t) ":tt", mode, 3};
    return ask_host(OPEN, arguments);
}

static void transfer(uintptr_t operation, uintptr_t file, const void *data, uintptr_t bytes) {
    for (uintptr_t left = bytes; left;) {
        const uintptr_t arguments[] = {file, (uintptr_t)data + bytes - left, left};
        left = ask_host(operation, arguments);
        if (left >= arguments[2]) stop("the host's stream ended early\n");
    }
}

static void paint(volatile uint32_t *from, const uint32_t *to) {
    while (from < to) *from++ = PAINT;
}

static const uint32_t *first_unpainted(const uint32_t *from, const uint32_t *to) {
    while (from < to && *from == PAINT) from++;
    return from;
}

#define READ_TENSOR(tensor, bytes) transfer(READ, input, tensor(arena), bytes);
#define WRITE_TENSOR(tensor, bytes) transfer(WRITE, output, tensor(arena), bytes);
#define MEASURE(statement)                                                                                            \
    paint(stack_bottom, stack);                                                                                       \
    const uint32_t hundredths = HUNDREDTHS, ticks = TICKS;                                                            \
    statement;                                                                                                        \
    report.ticks += TICKS - ticks, report.hundredths += HUNDREDTHS - hundredths;                                      \
    const uint32_t depth = 4 * (uint32_t)(stack - first_unpainted(stack_bottom, stack));                              \
    if (depth > report.stack_bytes) report.stack_bytes = depth;

static __attribute__((noinline)) void run(void) {
    const uintptr_t input = open_console(0), output = open_console(4);
    uint32_t *const arena = memory + FENCE_WORDS, *const end = memory + sizeof memory / 4, *stack, calls = 0;
    struct report report = {0, 0, (uint32_t)(code_end - code_start), (uint32_t)(constants_end - constants_start), 0};
    transfer(READ, input, &calls, sizeof calls);
    __asm__ volatile("mov %0, sp" : "=r"(stack));
    paint(memory, end);
#ifdef HARNESS_SELF_TEST
    if (!calls && HARNESS_SELF_TEST(arena)) stop("the model fails its self-test\n");
#endif
    HARNESS_INIT(arena);
    while (calls--) {
        HARNESS_EACH_INPUT(READ_TENSOR)
        report.ticks = report.hundredths = 0;
#ifdef HARNESS_ROWS
        for (int left = HARNESS_ROWS; left--;) {
            HARNESS_NEXT_ROW(READ_TENSOR)
            MEASURE(const int is_done = HARNESS_RUN(arena))
            if (is_done != !left) stop("the model lost count of its rows\n");
        }
#else
        MEASURE(HARNESS_RUN(arena))
#endif
        HARNESS_EACH_OUTPUT(WRITE_TENSOR)
    }
    if (first_unpainted(memory, arena) != arena || first_unpainted(end - FENCE_WORDS, end) != end)
        stop("the model wrote outside its arena\n");
    transfer(WRITE, output, &report, sizeof report);
}

/* QEMU loads variables where they belong, so there is nothing to copy or to clear. */
void reset(void) {
    REGISTER(0xE000ED88) |= 0xFu << 20; /* Turns on floating point and Helium. */
    __asm__ volatile("dsb\n isb" ::: "memory");
    run();
    stop(0);
}

static void fault(void) {
    stop("the processor took a fault\n");
}

__attribute__((used, section(".vectors"))) static const struct {
    uint32_t *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};

/* What a board's support package would give: the vector table, the start, and a way to print. */
#include <stdint.h>
#include <string.h>

extern char data_in_flash[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];
int main(void);

/* Semihosting: the emulator, or a debugger, answers this breakpoint. */
static void ask_host(uint32_t operation, const void *argument) {
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void print(const char *text) {
    ask_host(0x04, text);
}

static void stop(int status) {
    const uint32_t reason[] = {0x20026, (uint32_t)status};
    for (;;) ask_host(0x20, reason);
}

void reset(void) {
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* Turns on floating point and Helium. */
    __asm__ volatile("dsb\n isb" ::: "memory");
    memcpy(data_start, data_in_flash, (size_t)(data_end - data_start));
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    stop(main());
}

static void fault(void) {
    stop(1);
}

__attribute__((used, section(".vectors"))) static const struct {
    char *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};

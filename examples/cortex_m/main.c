/* Reads a digit of 8x8 pixels. */
#include "digits.h"

void print(const char *text);

static const char picture[DIGITS_INPUT_0_ELEMENTS + 1] =
    "  ####  "
    "     #  "
    "    ##  "
    "   ##   "
    "    ##  "
    "     ## "
    "  #  ## "
    "  ####  ";

static _Alignas(DIGITS_ARENA_ALIGNMENT) uint8_t arena[DIGITS_ARENA_BYTES];

/* The model takes 0 for paper and 1 for ink. */
static int8_t quantized(float real) {
    const int steps = (int)(real / DIGITS_INPUT_0_SCALE + 0.5f) + DIGITS_INPUT_0_ZERO_POINT;
    return (int8_t)(steps > 127 ? 127 : steps);
}

int main(void) {
    digits_init(arena);
    int8_t *pixels = digits_input_0(arena);
    for (int i = 0; i < DIGITS_INPUT_0_ELEMENTS; i++) pixels[i] = quantized(picture[i] == '#');
    digits_run(arena);

    const int8_t *scores = digits_output_0(arena);
    int best = 0;
    for (int i = 1; i < DIGITS_OUTPUT_0_ELEMENTS; i++) best = scores[i] > scores[best] ? i : best;
    const char digit[] = {(char)('0' + best), '\n', 0};
    print("the picture shows a ");
    print(digit);
    return 0;
}

/* Names the shape in each frame of a camera. A frame is larger than all the RAM, and is never there whole. */
#include <stdlib.h>

#include "shapes.h"

void print(const char *text);

enum shape { DISC, SQUARE, TRIANGLE };
static const char *const names[] = {"disc", "square", "triangle"};

static _Alignas(SHAPES_ARENA_ALIGNMENT) uint8_t arena[SHAPES_ARENA_BYTES];

/* Stands for the sensor and its DMA, which give one row of grey pixels at a time. */
static void capture_row(enum shape shape, int row, uint8_t *pixels) {
    static uint32_t noise = 1;
    const int size = 20, down = row - 40 - 8 * (int)shape;
    for (int column = 0; column < SHAPES_ROW_ELEMENTS; column++) {
        const int across = abs(column - 40 - 20 * (int)shape);
        const int is_inside = shape == DISC     ? down * down + across * across < size * size
                              : shape == SQUARE ? abs(down) < size && across < size
                                                : down < size && 2 * across < down + size;
        noise = noise * 1664525 + 1013904223;
        pixels[column] = (uint8_t)((is_inside ? 180 : 40) + (noise >> 27));
    }
}

/* The model takes 0 for black and 1 for white. */
static int8_t quantized(uint8_t pixel) {
    const int steps = (int)(pixel / (255 * SHAPES_INPUT_0_SCALE) + 0.5f) + SHAPES_INPUT_0_ZERO_POINT;
    return (int8_t)(steps > 127 ? 127 : steps);
}

/* What a handler would do at the end of each row. Gives the answer after a frame's last row, and else -1. */
static int row_has_arrived(const uint8_t *pixels) {
    int8_t *row = shapes_row(arena);
    for (int i = 0; i < SHAPES_ROW_ELEMENTS; i++) row[i] = quantized(pixels[i]);
    if (!shapes_push(arena)) return -1;

    const int8_t *scores = shapes_output_0(arena);
    int best = 0;
    for (int i = 1; i < SHAPES_OUTPUT_0_ELEMENTS; i++) best = scores[i] > scores[best] ? i : best;
    return best;
}

int main(void) {
    shapes_init(arena);
    for (enum shape shown = DISC; shown <= TRIANGLE; shown++)
        for (int row = 0; row < SHAPES_ROWS; row++) {
            uint8_t pixels[SHAPES_ROW_ELEMENTS];
            capture_row(shown, row, pixels);
            const int seen = row_has_arrived(pixels);
            if (seen >= 0) print("the camera sees a "), print(names[seen]), print("\n");
        }
    return 0;
}

/* Listens for whistles. The model takes the microphone's samples, 16 ms at a time, and computes its own features. */
#include <math.h>

#include "whistle.h"

void print(const char *text);

enum sound { NOTHING, RISING, FALLING };
static const char *const names[] = {"nothing", "rising", "falling"};
enum { RATE = 8000, PAUSE = 2400, WHISTLE = 3200, FRAMES_TO_BE_SURE = 8 };

static _Alignas(WHISTLE_ARENA_ALIGNMENT) uint8_t arena[WHISTLE_ARENA_BYTES];

/* Stands for the microphone. It hears noise, and after each pause a whistle: one rises, and the next falls. */
static float next_sample(void) {
    static uint32_t noise = 1;
    static int time;
    static float phase;
    const int is_falling = time / (PAUSE + WHISTLE) % 2, since = time % (PAUSE + WHISTLE) - PAUSE;
    const float progress = (float)since / WHISTLE, hertz = 700 + 1800 * (is_falling ? 1 - progress : progress);
    time++;
    noise = noise * 1664525 + 1013904223;
    phase = fmodf(phase + hertz / RATE, 1);
    return (float)(int32_t)noise * 0x1p-36f + (since < 0 ? 0 : 0.3f * sinf(6.2831853f * phase));
}

/* What a handler would do with each buffer from the microphone. */
static enum sound frame_has_arrived(void) {
    float *samples = whistle_input_0(arena);
    for (int i = 0; i < WHISTLE_INPUT_0_ELEMENTS; i++) samples[i] = next_sample();
    whistle_run(arena);

    const float *scores = whistle_output_0(arena);
    int best = 0;
    for (int i = 1; i < WHISTLE_OUTPUT_0_ELEMENTS; i++) best = scores[i] > scores[best] ? i : best;
    return (enum sound)best;
}

int main(void) {
    enum sound last = NOTHING;
    int frames_alike = 0;
    whistle_init(arena);
    for (int frame = 0; frame < 2 * (PAUSE + WHISTLE) / WHISTLE_INPUT_0_ELEMENTS; frame++) {
        const enum sound heard = frame_has_arrived();
        frames_alike = heard == last ? frames_alike + 1 : 1;
        last = heard;
        if (heard != NOTHING && frames_alike == FRAMES_TO_BE_SURE)
            print("a whistle is "), print(names[heard]), print("\n");
    }
    return 0;
}

/* The lines of a profile. Each is built whole, since a logger may put something of its own before every call. */
#include "board/checksum.h"

struct printer {
    void (*print)(const char *line);
    uint32_t crc;
    int length;
    char line[TF_LONGEST_LINE];
};

TF_APART void put_text(struct printer *out, const char *text) {
    for (; *text; text++) out->crc = crc_of_byte(out->crc, (uint8_t)*text), out->line[out->length++] = *text;
}

TF_APART void put_number(struct printer *out, const char *before, uint64_t number) {
    char digits[21], *first = digits + sizeof digits - 1;
    *first = 0;
    do *--first = (char)('0' + number % 10);
    while (number /= 10);
    put_text(out, before);
    put_text(out, first);
}

TF_APART void end_line(struct printer *out) {
    put_text(out, ";\n");
    out->line[out->length] = 0;
    out->length = 0;
    out->print(out->line);
}

TF_APART void print_layer(struct printer *out, const char *layer, uint64_t ticks) {
    put_text(out, TF_LAYER_LINE);
    put_text(out, layer);
    put_number(out, " ticks=", ticks);
    end_line(out);
}

/* An LSTM on int8. Gates have 12 bits of fraction before their activation and 15 after it. */
#include "fixed_point.h"
#include "sigmoids.h"

TF_INLINE int32_t in_16_bits(int32_t x) {
    return bounded(x, -32768, 32767);
}

TF_INLINE int32_t sigmoid_s16(const uint16_t *table, int32_t x) {
    return sigmoid_of_tripled(table, 3 * x);
}

TF_INLINE int32_t tanh_s16(const uint16_t *table, int32_t x, int shift) {
    x = shift >= 0 ? 3 * x * (1 << shift) : (3 * x + (1 << (-shift - 1))) >> -shift;
    return tanh_of_tripled(table, x);
}

TF_INLINE int32_t gate_part(const struct lstm_s8 *p, int part, const int8_t *x, int32_t zero, const int8_t *w, int depth,
                            int32_t total) {
    for (int k = 0; k < depth; k++) total += (x[k] - zero) * w[k];
    return in_16_bits(rescale(total, p->mantissas[part], p->exponents[part]));
}

/* Weights are [units][gates][depth + units]. Gates are in the order input, forget, candidate, output. */
TF_INLINE void lstm_step_s8(const struct lstm_s8 *p, const int8_t *x, const int8_t *hidden, const int8_t *w,
                            const int32_t *bias, const uint16_t *sigmoid, int16_t *cell, int8_t *y) {
    for (int unit = 0; unit < p->units; unit++) {
        int32_t gates[4];
        for (int g = 0; g < 4; g++, w += p->depth + p->units)
            gates[g] = in_16_bits(gate_part(p, g, x, p->x_zero, w, p->depth, *bias++) +
                                  gate_part(p, 4 + g, hidden, p->storage.y_zero, w + p->depth, p->units, 0));
        const int32_t kept = times(sigmoid_s16(sigmoid, gates[1]) * cell[unit], &p->keep);
        const int32_t admitted = times(sigmoid_s16(sigmoid, gates[0]) * tanh_s16(sigmoid, gates[2], 0), &p->admit);
        cell[unit] = (int16_t)bounded(in_16_bits(kept) + in_16_bits(admitted), p->cell_bounds[0], p->cell_bounds[1]);
        const int32_t emitted = tanh_s16(sigmoid, cell[unit], p->cell_shift) * sigmoid_s16(sigmoid, gates[3]);
        y[unit] = stored(times(emitted, &p->emit), &p->storage);
    }
}

/* A row is one sequence of the batch. */
TF_INLINE void lstm_s8(const struct lstm_s8 *p, const int8_t *x, const int8_t *old_hidden, const int16_t *old_cell,
                       const int8_t *w, const int32_t *bias, const uint16_t *sigmoid, int8_t *y, int8_t *hidden,
                       int16_t *cell, int first_row, int end_row) {
    for (int n = first_row; n < end_row; n++) {
        const int8_t *latest = old_hidden + n * p->units;
        memcpy(cell + n * p->units, old_cell + n * p->units, sizeof *cell * (size_t)p->units);
        for (int t = 0; t < p->steps; t++) {
            const int row = n * p->batch_stride + t * p->step_stride;
            lstm_step_s8(p, x + row * p->depth, latest, w, bias, sigmoid, cell + n * p->units, y + row * p->units);
            latest = y + row * p->units;
        }
        memcpy(hidden + n * p->units, latest, (size_t)p->units);
    }
}

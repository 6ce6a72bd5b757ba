/* LSTM, GRU and RNN as a loop over time. A row is one sequence of the batch.

   Gates and states are numbers of ${TYPE}, which are taken a ${GROUP} at a time. ${MATH} says whether they are real
   or fixed-point. ${PRODUCTS} multiplies weights of ${WEIGHT} by vectors of ${FACTOR}. */
#include "recurrent/cells.h"

/* The steps are counted in the order in which they are taken. */
TF_INLINE int time_of(const struct sequences *s, int step) {
    return s->is_reverse ? s->steps - 1 - step : step;
}

TF_INLINE int length_of(const struct sequences *s, const void *lengths, int sequence) {
    return s->has_lengths ? ((const int32_t *)lengths)[sequence] : s->steps;
}

/* The products with the inputs of the next steps. A tile that would overhang repeats its last step or sequence. */
TF_INLINE void project_inputs(const struct recurrence_${TYPE_SUFFIX} *p, const void *x, const ${WEIGHT} *w, int step,
                              int first, int last, ${FACTOR} *vectors, ${TYPE} *sums) {
    const struct sequences *s = &p->sequences;
    TF_ROLLED for (int i = 0; i < p->input.vectors; i++) {
        const int t = time_of(s, lesser(step + i / s->together, s->steps - 1));
        const int at = (t * s->batch + lesser(first + i % s->together, last)) * s->features;
        ${MATH}_input_vector(&p->x, x, at, s->features, p->input.depth, vectors + i * p->input.depth);
    }
    ${PRODUCTS}(&p->input, 1, w + p->input.weights, vectors, sums);
}

/* The same for the states. Each gets a shift, by which its sums are too small. */
TF_INLINE void project_states(const struct recurrence_${TYPE_SUFFIX} *p, const struct gate_matrix *m,
                              const ${WEIGHT} *w, const ${TYPE} *states, ${FACTOR} *vectors, int *shifts,
                              ${TYPE} *sums) {
    TF_ROLLED for (int i = 0; i < m->vectors; i++)
        shifts[i] = ${MATH}_state_vector(&p->sequences, states + i * p->sequences.width, m->depth,
                                         vectors + i * m->depth);
    ${PRODUCTS}(m, 0, w + m->weights, vectors, sums);
}

TF_INLINE void recurrent(const struct recurrence_${TYPE_SUFFIX} *p, const void *x, const void *lengths,
                         const void *first_hidden, const void *first_cell, const ${WEIGHT} *w, const ${TYPE} *terms,
                         const void *table, void *scratch, void *y, void *last_hidden, void *last_cell, int first_row,
                         int end_row) {
    const struct sequences *s = &p->sequences;
    const int units = s->units, width = s->width, together = s->together, stride = p->input.stride;
    const int ahead = p->input.vectors / together, last = end_row - 1;
    ${TYPE} *const hidden = (${TYPE} *)scratch, *const cell = hidden + together * width;
    ${TYPE} *const held = cell + (p->kind == TF_LSTM || p->reset.rows ? together * width : 0);
    ${TYPE} *const projected = held + together * stride;
    ${FACTOR} *const vectors = (${FACTOR} *)(void *)(projected + p->input.vectors * stride);
    int shifts[TF_MOST_VECTORS], reset_shifts[TF_MOST_VECTORS];
    TF_ROLLED for (int first = first_row; first < end_row; first += together) {
        const int count = together == 1 ? 1 : lesser(together, end_row - first);
        memset(hidden, 0, sizeof *hidden * (size_t)(held - hidden));
        for (int i = 0; i < count; i++) {
            ${MATH}_read(&p->first_hidden, first_hidden, (first + i) * units, units, hidden + i * width);
            ${MATH}_read(&p->first_cell, first_cell, (first + i) * units, units, cell + i * width);
        }
        TF_ROLLED for (int step = 0; step < s->steps; step++) {
            const int t = time_of(s, step);
            const ${TYPE} *const fresh = projected + step % ahead * together * stride;
            if (step % ahead == 0) project_inputs(p, x, w, step, first, last, vectors, projected);
            project_states(p, &p->hidden, w, hidden, vectors, shifts, held);
            if (p->reset.rows) {
                for (int i = 0; i < count; i++)
                    reset_states(p, terms, table, fresh + i * stride, held + i * stride, shifts[i], hidden + i * width,
                                 cell + i * width);
                project_states(p, &p->reset, w, cell, vectors, reset_shifts, held + 2 * width);
            }
            TF_ROLLED for (int i = 0; i < count; i++) {
                const int is_running = !s->has_lengths || t < length_of(s, lengths, first + i);
                if (is_running)
                    update_states(p, terms, table, fresh + i * stride, held + i * stride, shifts[i],
                                  p->reset.rows ? reset_shifts[i] : 0, hidden + i * width, cell + i * width);
                ${MATH}_write(&p->y, hidden + i * width, is_running, (t * s->batch + first + i) * units, units, y);
            }
        }
        for (int i = 0; i < count; i++) {
            const int has_run = length_of(s, lengths, first + i) > 0;
            ${MATH}_write(&p->last_hidden, hidden + i * width, has_run, (first + i) * units, units, last_hidden);
            ${MATH}_write(&p->last_cell, cell + i * width, has_run, (first + i) * units, units, last_cell);
        }
    }
}

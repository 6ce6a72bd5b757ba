/* One step of one sequence, from the sums of its products: `fresh` with the input, and `held` with the hidden state.
   Those and the biases, with which `terms` begins, are [gates][width] in ONNX's order. */

enum { TF_RNN, TF_GRU, TF_LSTM };
enum { TF_SIGMOID, TF_TANH, TF_LINEAR };
#define TF_MOST_VECTORS 8

TF_INLINE ${GROUP} activated(const struct curve_${TYPE_SUFFIX} *f, const void *table, ${GROUP} x) {
    if (f->is_clipped) x = ${GROUP}_between(x, -f->clip, f->clip);
    if (f->shape == TF_SIGMOID) return ${MATH}_sigmoid(table, x);
    if (f->shape == TF_TANH) return ${MATH}_tanh(table, x);
    x = ${MATH}_saturated(x);
    if (f->slope != ${MATH}_one()) x = ${MATH}_product(all_${GROUP}(f->slope), x);
    return ${GROUP}_between(x + all_${GROUP}(f->offset), f->range.low, f->range.high);
}

TF_INLINE ${GROUP} fresh_part(const struct recurrence_${TYPE_SUFFIX} *p, const ${TYPE} *terms, const ${TYPE} *fresh,
                              int at) {
    return ${GROUP}_at(terms + at) + ${MATH}_part(&p->input, terms + at, ${GROUP}_at(fresh + at), 0);
}

TF_INLINE ${GROUP} whole_sum(const struct recurrence_${TYPE_SUFFIX} *p, const ${TYPE} *terms, const ${TYPE} *fresh,
                             const ${TYPE} *held, int shift, int at) {
    return fresh_part(p, terms, fresh, at) + ${MATH}_part(&p->hidden, terms + at, ${GROUP}_at(held + at), shift);
}

/* A gate of an LSTM, which may look at the cell. */
TF_INLINE ${GROUP} peeking_gate(const struct recurrence_${TYPE_SUFFIX} *p, const ${TYPE} *terms, const void *table,
                                const ${TYPE} *fresh, const ${TYPE} *held, int shift, int at, ${GROUP} c) {
    ${GROUP} sum = whole_sum(p, terms, fresh, held, shift, at);
    if (p->peepholes) sum = sum + ${MATH}_times(${GROUP}_at(terms + p->peepholes + at), c, p->peephole_shift);
    return activated(&p->gate, table, sum);
}

TF_INLINE ${GROUP} lstm_units(const struct recurrence_${TYPE_SUFFIX} *p, const ${TYPE} *terms, const void *table,
                              const ${TYPE} *fresh, const ${TYPE} *held, int shift, ${TYPE} *cell) {
    const int width = p->sequences.width;
    ${GROUP} c = ${GROUP}_at(cell);
    const ${GROUP} admit = peeking_gate(p, terms, table, fresh, held, shift, 0, c);
    const ${GROUP} keep = p->couples_gates ? all_${GROUP}(${MATH}_one()) - admit
                                           : peeking_gate(p, terms, table, fresh, held, shift, 2 * width, c);
    c = ${MATH}_product(keep, c);
    c = c + ${MATH}_product(admit, activated(&p->candidate, table, whole_sum(p, terms, fresh, held, shift, 3 * width)));
    c = ${GROUP}_between(c, p->cell.low, p->cell.high);
    put_${GROUP}(cell, c);
    const ${GROUP} emit = peeking_gate(p, terms, table, fresh, held, shift, width, c);
    return ${MATH}_product(emit, activated(&p->output, table, c));
}

TF_INLINE ${GROUP} gru_units(const struct recurrence_${TYPE_SUFFIX} *p, const ${TYPE} *terms, const void *table,
                             const ${TYPE} *fresh, const ${TYPE} *held, int shift, int reset_shift, ${GROUP} h) {
    const int width = p->sequences.width;
    ${GROUP} recalled = ${GROUP}_at(held + 2 * width);
    recalled = ${MATH}_part(&p->hidden, terms + 2 * width, recalled, p->reset.rows ? reset_shift : shift);
    if (!p->reset.rows) {
        const ${GROUP} reset = activated(&p->gate, table, whole_sum(p, terms, fresh, held, shift, width));
        recalled = ${MATH}_product(reset, ${MATH}_saturated(recalled + ${GROUP}_at(terms + 3 * width)));
    }
    const ${GROUP} candidate = activated(&p->candidate, table, fresh_part(p, terms, fresh, 2 * width) + recalled);
    const ${GROUP} update = activated(&p->gate, table, whole_sum(p, terms, fresh, held, shift, 0));
    const ${GROUP} admitted = ${MATH}_product(all_${GROUP}(${MATH}_one()) - update, candidate);
    return ${MATH}_saturated(admitted + ${MATH}_product(update, h));
}

/* For a GRU that resets the hidden state before its product. */
TF_INLINE void reset_states(const struct recurrence_${TYPE_SUFFIX} *p, const ${TYPE} *terms, const void *table,
                            const ${TYPE} *fresh, const ${TYPE} *held, int shift, const ${TYPE} *hidden, ${TYPE} *y) {
    const int width = p->sequences.width;
    TF_ROLLED for (int i = 0; i < width; i += (int)(sizeof(${GROUP}) / sizeof *y)) {
        const ${GROUP} reset = activated(&p->gate, table, whole_sum(p, terms + i, fresh + i, held + i, shift, width));
        put_${GROUP}(y + i, ${MATH}_product(reset, ${GROUP}_at(hidden + i)));
    }
}

TF_INLINE void update_states(const struct recurrence_${TYPE_SUFFIX} *p, const ${TYPE} *terms, const void *table,
                             const ${TYPE} *fresh, const ${TYPE} *held, int shift, int reset_shift, ${TYPE} *hidden,
                             ${TYPE} *cell) {
    TF_ROLLED for (int i = 0; i < p->sequences.width; i += (int)(sizeof(${GROUP}) / sizeof *cell)) {
        ${GROUP} h = ${GROUP}_at(hidden + i);
        if (p->kind == TF_LSTM) h = lstm_units(p, terms + i, table, fresh + i, held + i, shift, cell + i);
        else if (p->kind == TF_GRU) h = gru_units(p, terms + i, table, fresh + i, held + i, shift, reset_shift, h);
        else h = activated(&p->candidate, table, whole_sum(p, terms + i, fresh + i, held + i, shift, 0));
        put_${GROUP}(hidden + i, h);
    }
}

/* One step of one sequence, from the sums of its products: `fresh` with the input, and `held` with the hidden state.
   Those and the biases, with which `terms` begins, are [gates][width] in ONNX's order. */

/* As TF_INLINE, unless the compiler does not optimize: every call within a call would then add to one stack frame. */
#if defined(__OPTIMIZE__)
#define TF_NESTED TF_INLINE
#else
#define TF_NESTED static
#endif

enum { TF_RNN, TF_GRU, TF_LSTM };
enum { TF_SIGMOID, TF_TANH, TF_LINEAR };
#define TF_MOST_VECTORS 8

/* Numbers have four bytes, whether they are real or fixed-point. */
#define TF_LANES_OF(group) ((int)sizeof(group) / 4)
#define TF_EACH_GROUP(group, count, i) TF_ROLLED for (int i = 0; i < (count); i += TF_LANES_OF(group))

TF_NESTED ${GROUP} activated(const struct curve_${TYPE_SUFFIX} *f, const void *table, ${GROUP} x) {
    if (f->is_clipped) x = ${GROUP}_between(x, -f->clip, f->clip);
    if (f->shape == TF_SIGMOID) return ${MATH}_sigmoid(table, x);
    if (f->shape == TF_TANH) return ${MATH}_tanh(table, x);
    x = ${MATH}_saturated(x);
    if (f->slope != ${MATH}_one()) x = ${MATH}_product(all_${GROUP}(f->slope), x);
    return ${GROUP}_between(x + all_${GROUP}(f->offset), f->range.low, f->range.high);
}

TF_NESTED ${GROUP} fresh_part(const struct recurrence_${TYPE_SUFFIX} *p, const ${TYPE} *terms, const ${TYPE} *fresh,
                              int at) {
    return ${GROUP}_at(terms + at) + ${MATH}_part(&p->input, terms + at, ${GROUP}_at(fresh + at), 0);
}

TF_NESTED ${GROUP} held_part(const struct recurrence_${TYPE_SUFFIX} *p, const ${TYPE} *terms, const ${TYPE} *held,
                             int shift, int at) {
    return ${MATH}_part(&p->hidden, terms + at, ${GROUP}_at(held + at), shift);
}

TF_NESTED ${GROUP} whole_sum(const struct recurrence_${TYPE_SUFFIX} *p, const ${TYPE} *terms, const ${TYPE} *fresh,
                             const ${TYPE} *held, int shift, int at) {
    return fresh_part(p, terms, fresh, at) + held_part(p, terms, held, shift, at);
}

/* A gate of an LSTM, which may look at the cell. */
TF_NESTED ${GROUP} peeking_gate(const struct recurrence_${TYPE_SUFFIX} *p, const ${TYPE} *terms, const void *table,
                                const ${TYPE} *fresh, const ${TYPE} *held, int shift, int at, ${GROUP} c) {
    ${GROUP} sum = whole_sum(p, terms, fresh, held, shift, at);
    if (p->peepholes) sum = sum + ${MATH}_times(${GROUP}_at(terms + p->peepholes + at), c, p->peephole_shift);
    return activated(&p->gate, table, sum);
}

/* Each function below is one pass over the units. An activation that waits for another in one pass would stall. */
TF_NESTED void lstm_cells(const struct recurrence_${TYPE_SUFFIX} *p, const ${TYPE} *terms, const void *table,
                          const ${TYPE} *fresh, const ${TYPE} *held, int shift, ${TYPE} *cell) {
    const int width = p->sequences.width;
    TF_EACH_GROUP(${GROUP}, width, i) {
        const ${GROUP} old = ${GROUP}_at(cell + i);
        const ${GROUP} admit = peeking_gate(p, terms, table, fresh, held, shift, i, old);
        const ${GROUP} keep = p->couples_gates ? all_${GROUP}(${MATH}_one()) - admit
                                               : peeking_gate(p, terms, table, fresh, held, shift, 2 * width + i, old);
        const ${GROUP} sum = whole_sum(p, terms, fresh, held, shift, 3 * width + i);
        const ${GROUP} c = ${MATH}_product(keep, old) + ${MATH}_product(admit, activated(&p->candidate, table, sum));
        put_${GROUP}(cell + i, p->clips_cell ? ${GROUP}_between(c, p->cell.low, p->cell.high) : ${MATH}_saturated(c));
    }
}

TF_NESTED void lstm_outputs(const struct recurrence_${TYPE_SUFFIX} *p, const ${TYPE} *terms, const void *table,
                            const ${TYPE} *fresh, const ${TYPE} *held, int shift, const ${TYPE} *cell, ${TYPE} *y) {
    const int width = p->sequences.width;
    TF_EACH_GROUP(${GROUP}, width, i) {
        const ${GROUP} c = ${GROUP}_at(cell + i);
        const ${GROUP} emit = peeking_gate(p, terms, table, fresh, held, shift, width + i, c);
        put_${GROUP}(y + i, ${MATH}_product(emit, activated(&p->output, table, c)));
    }
}

/* A GRU resets either its hidden state, which is then multiplied, or the product of that with its bias. */
TF_NESTED void gru_resets(const struct recurrence_${TYPE_SUFFIX} *p, const ${TYPE} *terms, const void *table,
                          const ${TYPE} *fresh, const ${TYPE} *held, int shift, const ${TYPE} *hidden, ${TYPE} *y) {
    const int width = p->sequences.width;
    TF_EACH_GROUP(${GROUP}, width, i) {
        const ${GROUP} reset = activated(&p->gate, table, whole_sum(p, terms, fresh, held, shift, width + i));
        ${GROUP} x = ${GROUP}_at(hidden + i);
        if (!p->reset.rows)
            x = ${MATH}_saturated(held_part(p, terms, held, shift, 2 * width + i) + ${GROUP}_at(terms + 3 * width + i));
        put_${GROUP}(y + i, ${MATH}_product(reset, x));
    }
}

TF_NESTED void gru_outputs(const struct recurrence_${TYPE_SUFFIX} *p, const ${TYPE} *terms, const void *table,
                           const ${TYPE} *fresh, const ${TYPE} *held, int shift, int reset_shift, const ${TYPE} *reset,
                           ${TYPE} *hidden) {
    const int width = p->sequences.width;
    TF_EACH_GROUP(${GROUP}, width, i) {
        const ${GROUP} update = activated(&p->gate, table, whole_sum(p, terms, fresh, held, shift, i));
        const ${GROUP} sum = p->reset.rows ? whole_sum(p, terms, fresh, held, reset_shift, 2 * width + i)
                                           : fresh_part(p, terms, fresh, 2 * width + i) + ${GROUP}_at(reset + i);
        const ${GROUP} candidate = activated(&p->candidate, table, sum);
        const ${GROUP} admitted = ${MATH}_product(all_${GROUP}(${MATH}_one()) - update, candidate);
        put_${GROUP}(hidden + i, ${MATH}_saturated(admitted + ${MATH}_product(update, ${GROUP}_at(hidden + i))));
    }
}

TF_NESTED void rnn_outputs(const struct recurrence_${TYPE_SUFFIX} *p, const ${TYPE} *terms, const void *table,
                           const ${TYPE} *fresh, const ${TYPE} *held, int shift, ${TYPE} *y) {
    TF_EACH_GROUP(${GROUP}, p->sequences.width, i)
        put_${GROUP}(y + i, activated(&p->candidate, table, whole_sum(p, terms, fresh, held, shift, i)));
}

/* A GRU has in `cell` what it has reset. */
TF_NESTED void update_states(const struct recurrence_${TYPE_SUFFIX} *p, const ${TYPE} *terms, const void *table,
                             const ${TYPE} *fresh, const ${TYPE} *held, int shift, int reset_shift, ${TYPE} *hidden,
                             ${TYPE} *cell) {
    if (p->kind == TF_LSTM) {
        lstm_cells(p, terms, table, fresh, held, shift, cell);
        lstm_outputs(p, terms, table, fresh, held, shift, cell, hidden);
    } else if (p->kind == TF_GRU) {
        gru_outputs(p, terms, table, fresh, held, shift, reset_shift, cell, hidden);
    } else {
        rnn_outputs(p, terms, table, fresh, held, shift, hidden);
    }
}

/* The arithmetic of a recurrent layer in float. */
#include "recurrent/loop.h"

TF_INLINE float real_one(void) { return 1; }

TF_INLINE ${GROUP} real_saturated(${GROUP} x) { return x; }

TF_INLINE ${GROUP} real_product(${GROUP} share, ${GROUP} x) { return share * x; }

TF_INLINE ${GROUP} real_times(${GROUP} factor, ${GROUP} x, int shift) { return (void)shift, factor * x; }

TF_INLINE ${GROUP} real_part(const struct gate_matrix *m, const float *terms, ${GROUP} sum, int shift) {
    return (void)m, (void)terms, (void)shift, sum;
}

TF_INLINE ${GROUP} real_sigmoid(const void *table, ${GROUP} x) { return (void)table, ${GROUP}_sigmoid_of(x); }

TF_INLINE ${GROUP} real_tanh(const void *table, ${GROUP} x) { return (void)table, ${GROUP}_tanh_of(x); }

/* For a few hundred bytes of a known count, gcc would make memcpy an instruction that is slow to start. */
TF_INLINE void copy_reals(float *y, const float *x, int count) {
    const int whole = count - count % TF_LANES_OF(${GROUP});
    TF_EACH_GROUP(${GROUP}, whole, i) put_${GROUP}(y + i, ${GROUP}_at(x + i));
    for (int i = whole; i < count; i++) y[i] = x[i];
}

TF_INLINE void real_read(const struct port *port, const void *x, int at, int count, float *y) {
    if (port->bytes) copy_reals(y, (const float *)x + at, count);
}

TF_INLINE void real_write(const struct port *port, const float *x, int is_valid, int at, int count, void *y) {
    if (port->bytes && is_valid) copy_reals((float *)y + at, x, count);
    else if (port->bytes) memset((float *)y + at, 0, sizeof *x * (size_t)count);
}

TF_INLINE void real_input_vector(const struct port *port, const void *x, int at, int count, int depth, float *y) {
    (void)depth, real_read(port, x, at, count, y);
}

TF_INLINE int real_state_vector(const struct sequences *s, const float *x, int depth, float *y) {
    copy_reals(y, x, depth);
    return (void)s, 0;
}

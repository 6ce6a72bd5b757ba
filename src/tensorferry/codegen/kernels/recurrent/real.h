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

TF_INLINE void real_read(const struct port *port, const void *x, int at, int count, float *y) {
    if (port->bytes) memcpy(y, (const float *)x + at, sizeof *y * (size_t)count);
}

TF_INLINE void real_write(const struct port *port, const float *x, int is_valid, int at, int count, void *y) {
    if (port->bytes && is_valid) memcpy((float *)y + at, x, sizeof *x * (size_t)count);
    else if (port->bytes) memset((float *)y + at, 0, sizeof *x * (size_t)count);
}

TF_INLINE void real_input_vector(const struct port *port, const void *x, int at, int count, int depth, float *y) {
    (void)depth, real_read(port, x, at, count, y);
}

TF_INLINE int real_state_vector(const struct sequences *s, const float *x, int depth, float *y) {
    memcpy(y, x, sizeof *y * (size_t)depth);
    return (void)s, 0;
}

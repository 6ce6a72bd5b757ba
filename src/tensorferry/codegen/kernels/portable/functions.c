/* Functions of one float. The kernel applies the one that ${OP} names. A row is one element. */

TF_INLINE float abs_of(const struct function *p, float x) { return (void)p, fabsf(x); }

TF_INLINE float acos_of(const struct function *p, float x) { return (void)p, acosf(x); }

TF_INLINE float acosh_of(const struct function *p, float x) { return (void)p, acoshf(x); }

TF_INLINE float asin_of(const struct function *p, float x) { return (void)p, asinf(x); }

TF_INLINE float asinh_of(const struct function *p, float x) { return (void)p, asinhf(x); }

TF_INLINE float atan_of(const struct function *p, float x) { return (void)p, atanf(x); }

TF_INLINE float atanh_of(const struct function *p, float x) { return (void)p, atanhf(x); }

TF_INLINE float ceil_of(const struct function *p, float x) { return (void)p, ceilf(x); }

TF_INLINE float clip_of(const struct function *p, float x) { return clamped(x, p->interval.low, p->interval.high); }

TF_INLINE float cos_of(const struct function *p, float x) { return (void)p, cosf(x); }

TF_INLINE float cosh_of(const struct function *p, float x) { return (void)p, coshf(x); }

TF_INLINE float elu_of(const struct function *p, float x) { return x < 0 ? p->alpha * expm1f(x) : x; }

TF_INLINE float erf_of(const struct function *p, float x) { return (void)p, erff(x); }

TF_INLINE float erfc_of(const struct function *p, float x) { return (void)p, erfcf(x); }

TF_INLINE float exp_of(const struct function *p, float x) { return (void)p, expf(x); }

TF_INLINE float expm1_of(const struct function *p, float x) { return (void)p, expm1f(x); }

TF_INLINE float floor_of(const struct function *p, float x) { return (void)p, floorf(x); }

TF_INLINE float gelu_of(const struct function *p, float x) { return (void)p, 0.5f * x * (1 + erff(0.70710678f * x)); }

TF_INLINE float gelu_tanh_of(const struct function *p, float x) {
    return (void)p, 0.5f * x * (1 + tanhf(0.79788456f * (x + 0.044715f * x * x * x)));
}

TF_INLINE float hard_sigmoid_of(const struct function *p, float x) { return clamped(p->alpha * x + p->beta, 0, 1); }

TF_INLINE float hard_swish_of(const struct function *p, float x) { return (void)p, x * clamped(x * (1.0f / 6) + 0.5f, 0, 1); }

TF_INLINE float leaky_relu_of(const struct function *p, float x) { return x < 0 ? p->alpha * x : x; }

TF_INLINE float log_of(const struct function *p, float x) { return (void)p, logf(x); }

TF_INLINE float log1p_of(const struct function *p, float x) { return (void)p, log1pf(x); }

TF_INLINE float neg_of(const struct function *p, float x) { return (void)p, -x; }

TF_INLINE float reciprocal_of(const struct function *p, float x) { return (void)p, 1 / x; }

TF_INLINE float round_of(const struct function *p, float x) { return (void)p, rintf(x); }

TF_INLINE float sigmoid_of(const struct function *p, float x) { return (void)p, 1 / (1 + expf(-x)); }

TF_INLINE float sin_of(const struct function *p, float x) { return (void)p, sinf(x); }

TF_INLINE float sinh_of(const struct function *p, float x) { return (void)p, sinhf(x); }

TF_INLINE float softplus_of(const struct function *p, float x) { return (void)p, (x > 0 ? x : 0) + log1pf(expf(-fabsf(x))); }

TF_INLINE float sqrt_of(const struct function *p, float x) { return (void)p, sqrtf(x); }

TF_INLINE float swish_of(const struct function *p, float x) { return x / (1 + expf(-p->alpha * x)); }

TF_INLINE float tan_of(const struct function *p, float x) { return (void)p, tanf(x); }

TF_INLINE float tanh_of(const struct function *p, float x) { return (void)p, tanhf(x); }

TF_INLINE void map(const struct function *p, const float *x, float *y, int first_row, int end_row) {
    for (int i = first_row; i < end_row; i++) y[i] = ${OP}_of(p, x[i]);
}

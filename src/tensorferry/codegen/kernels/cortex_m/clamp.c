/* Kernels saturate to all of int8. This follows them if an activation allows less. */

struct narrowing {
    int count;
    int32_t low, high;
};

TF_INLINE void clamp_in_place(const struct narrowing *p, int8_t *y) {
    const lanes low = lanes_of(p->low), high = lanes_of(p->high);
    TF_ROLLED for (int i = 0; i < p->count / TF_LANES; i++, y += TF_LANES)
        lanes_store(y, lanes_min(lanes_max(lanes_load(y), low), high), TF_LANES);
    if (p->count % TF_LANES) lanes_store(y, lanes_min(lanes_max(lanes_load(y), low), high), p->count % TF_LANES);
}

/* Kernels saturate to all of int8. This follows them if an activation allows less. A row is one element. */

TF_INLINE void clamp_in_place(const struct narrowing *p, int8_t *y, int first_row, int end_row) {
    const int count = end_row - first_row;
    const lanes low = lanes_of(p->low), high = lanes_of(p->high);
    y += first_row;
    TF_ROLLED for (int i = 0; i < count / TF_LANES; i++, y += TF_LANES)
        lanes_store(y, lanes_min(lanes_max(lanes_load(y), low), high), TF_LANES);
    if (count % TF_LANES) lanes_store(y, lanes_min(lanes_max(lanes_load(y), low), high), count % TF_LANES);
}

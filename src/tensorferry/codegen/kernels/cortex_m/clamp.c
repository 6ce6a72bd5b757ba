/* Kernels saturate to all of ${TYPE}. This follows them if an activation allows less. A row is one element. */

TF_INLINE void clamp_lanes(const struct narrowing *p, ${TYPE} *y, int bytes) {
    const lanes raised = lanes_max_${TYPE_SUFFIX}(lanes_load(y), lanes_of_${TYPE_SUFFIX}(p->low));
    const int has_top = p->high < greatest_integer();
    lanes_store(y, has_top ? lanes_min_${TYPE_SUFFIX}(raised, lanes_of_${TYPE_SUFFIX}(p->high)) : raised, bytes);
}

TF_INLINE void clamp_in_place(const struct narrowing *p, ${TYPE} *y, int first_row, int end_row) {
    const int count = end_row - first_row, size = sizeof *y, group = TF_LANES / size;
    y += first_row;
    TF_ROLLED for (int i = 0; i < count / group; i++, y += group) clamp_lanes(p, y, TF_LANES);
    if (count % group) clamp_lanes(p, y, count % group * size);
}

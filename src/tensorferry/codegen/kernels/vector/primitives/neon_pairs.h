/* Without the dot product extension, two bytes are multiplied for each lane and added pairwise. */
typedef int8x8_t dot_operand;

TF_INLINE dot_operand dot_inputs_at(const dot_input *x) {
    int16_t two;
    memcpy(&two, x, sizeof two);
    return vreinterpret_s8_s16(vdup_n_s16(two));
}

TF_INLINE dot_operand dot_weights_at(const int8_t *w) { return vld1_s8(w); }

TF_INLINE ints add_dots(ints sums, dot_operand x, dot_operand w) { return vpadalq_s16(sums, vmull_s8(x, w)); }

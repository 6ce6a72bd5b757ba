/* The dot product extension takes four bytes for each lane. */
typedef int8x16_t dot_operand;

TF_INLINE dot_operand dot_inputs_at(const dot_input *x) {
    int32_t four;
    memcpy(&four, x, sizeof four);
    return vreinterpretq_s8_s32(vdupq_n_s32(four));
}

TF_INLINE dot_operand dot_weights_at(const int8_t *w) { return vld1q_s8(w); }

TF_INLINE ints add_dots(ints sums, dot_operand x, dot_operand w) { return vdotq_s32(sums, x, w); }

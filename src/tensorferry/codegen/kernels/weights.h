/* Weights in a file of their own. The arena holds their address. */

TF_INLINE const uint8_t *address_at(const uint8_t *slot) {
    const uint8_t *address;
    memcpy(&address, slot, sizeof address);
    return address;
}

/* `head` is how the right file starts. */
TF_INLINE int take_weights(const void *weights, size_t bytes, const uint8_t *head, size_t right_bytes, size_t alignment,
                           uint8_t *slot) {
    if (!weights || (uintptr_t)weights % alignment) return 1;
    if (bytes != right_bytes || memcmp(weights, head, 64)) return 2;
    memcpy(slot, &weights, sizeof weights);
    return 0;
}

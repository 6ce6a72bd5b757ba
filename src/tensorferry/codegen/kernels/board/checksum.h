/* CRC-32, as in zlib. */

TF_APART uint32_t crc_of_byte(uint32_t crc, uint8_t byte) {
    static const uint32_t table[16] = {
        0x00000000u, 0x1DB71064u, 0x3B6E20C8u, 0x26D930ACu, 0x76DC4190u, 0x6B6B51F4u, 0x4DB26158u, 0x5005713Cu,
        0xEDB88320u, 0xF00F9344u, 0xD6D6A3E8u, 0xCB61B38Cu, 0x9B64C2B0u, 0x86D3D2D4u, 0xA00AE278u, 0xBDBDF21Cu};
    crc = ~crc ^ byte;
    crc = crc >> 4 ^ table[crc & 15];
    return ~(crc >> 4 ^ table[crc & 15]);
}

/* Of numbers of `width` bytes each, little end first. They are volatile, or the compiler could do the reading. */
TF_APART uint32_t crc_of_numbers(uint32_t crc, const volatile void *numbers, size_t bytes, size_t width) {
    const uint16_t one = 1;
    const size_t flip = *(const uint8_t *)&one ? 0 : width - 1;
    for (size_t i = 0; i < bytes; i++) crc = crc_of_byte(crc, ((const volatile uint8_t *)numbers)[i ^ flip]);
    return crc;
}

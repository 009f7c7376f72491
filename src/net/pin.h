/* Names a public key: the SHA-256 of its SubjectPublicKeyInfo, in hexadecimal. */
#pragma once

enum {
    PIN_DIGITS = 64
};

struct pin {
    char text[PIN_DIGITS + 1];
};

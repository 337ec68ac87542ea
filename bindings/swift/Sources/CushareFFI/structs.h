// The structs of UniFFI's C interface. The functions are looked up at run time.
#pragma once
#include <stdint.h>

typedef struct RustBuffer {
  uint64_t capacity;
  uint64_t len;
  uint8_t *data;
} RustBuffer;

typedef struct ForeignBytes {
  int32_t len;
  const void *data;
} ForeignBytes;

typedef struct RustCallStatus {
  int8_t code;
  RustBuffer errorBuf;
} RustCallStatus;

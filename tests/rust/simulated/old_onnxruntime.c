// Stands in for an ONNX Runtime that is too old. Its version tells what it found in the environment as it was loaded.
#include <stdlib.h>
#include <string.h>

static int is_telemetry_off;

__attribute__((constructor)) static void start(void) {
    const char* setting = getenv("ORT_DISABLE_TELEMETRY");
    is_telemetry_off = setting && strcmp(setting, "1") == 0;
}

static const void* get_api(unsigned version) { return NULL; }

static const char* get_version(void) { return is_telemetry_off ? "1.16.0 with telemetry off" : "1.16.0"; }

const void* OrtGetApiBase(void) {
    static const void* table[] = {get_api, get_version};
    return table;
}

/* An OpenCL driver with one GPU that computes nothing. -DFAULT=... gives it a worse fault. */

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WRONG_VALUES, CRASH_ON_LOAD, CRASH_ON_LIST, HANG_ON_LIST, REFUSE_BUILD, CRASH_ON_BUILD, HANG_ON_RUN };

/* The loader finds each function through the table that an object starts with. One object plays every part. */
static void *table[200];
static struct { void **table; } object = {table};

static int give(const void *value, size_t size, void *out, size_t *size_out) {
    if (out) memcpy(out, value, size);
    if (size_out) *size_out = size;
    return 0;
}
#define TEXT(text) give(text, sizeof text, out, size_out)
#define VALUE(type, value) give(&(type){value}, sizeof(type), out, size_out)

static int succeed(void) { return 0; }

static int list(void **out, uint32_t *count) {
    if (out) *out = &object;
    if (count) *count = 1;
    return 0;
}

static void *create(int *status) {
    if (status) *status = 0;
    return &object;
}

int clGetPlatformInfo(void *self, uint32_t what, size_t room, void *out, size_t *size_out) {
    switch (what) {
    case 0x0901: return TEXT("OpenCL 1.2 mock"); /* version */
    case 0x0904: return TEXT("cl_khr_icd");      /* extensions */
    default: return TEXT("Mock");
    }
}

static int get_devices(void *self, uint64_t type, uint32_t room, void **out, uint32_t *count) {
    if (FAULT == CRASH_ON_LIST) abort();
    if (FAULT == HANG_ON_LIST) sleep(600);
    return list(out, count);
}

static int device_info(void *self, uint32_t what, size_t room, void *out, size_t *size_out) {
    switch (what) {
    case 0x1000: return VALUE(uint64_t, 4);                  /* type: a GPU */
    case 0x1027: case 0x1028: return VALUE(uint32_t, 1);     /* it and its compiler are available */
    case 0x1031: return VALUE(void *, &object);              /* platform */
    case 0x102F: return TEXT("OpenCL 1.2 mock");             /* version */
    default: return TEXT("Abacus");
    }
}

static int object_info(void *self, uint32_t what, size_t room, void *out, size_t *size_out) {
    switch (what) {
    case 0x1190: return TEXT("mirror");                      /* a kernel's name */
    case 0x1191: return VALUE(uint32_t, 2);                  /* and how many arguments it takes */
    case 0x1100: return VALUE(uint32_t, 0x10F0);             /* memory is a buffer */
    default: return VALUE(void *, &object);                  /* a context or a device */
    }
}

static int build(void) {
    if (FAULT == CRASH_ON_BUILD) *(volatile int *)0 = 0;
    return FAULT == REFUSE_BUILD ? -11 : 0;
}

static int build_log(void *self, void *device, uint32_t what, size_t room, void *out, size_t *size_out) {
    return FAULT == REFUSE_BUILD ? TEXT("unknown target CPU") : TEXT("");
}

/* Both a launch and a read give their event through the ninth argument. */
typedef void *Any;
static int enqueue(Any a, Any b, Any c, Any d, Any e, Any f, Any g, Any h, void **event) {
    if (FAULT == HANG_ON_RUN) sleep(600);
    return list(event, 0);
}

static void *create_from_2(Any a, Any b, int *status) { return create(status); }
static void *create_from_3(Any a, Any b, Any c, int *status) { return create(status); }
static void *create_from_4(Any a, Any b, Any c, Any d, int *status) { return create(status); }
static void *create_from_5(Any a, Any b, Any c, Any d, Any e, int *status) { return create(status); }

int clIcdGetPlatformIDsKHR(uint32_t room, void **out, uint32_t *count) { return list(out, count); }

void *clGetExtensionFunctionAddress(const char *name) {
    if (!strcmp(name, "clIcdGetPlatformIDsKHR")) return clIcdGetPlatformIDsKHR;
    return strcmp(name, "clGetPlatformInfo") ? 0 : clGetPlatformInfo;
}

/* The places are fixed by the extension cl_khr_icd. */
__attribute__((constructor)) static void load(void) {
    if (FAULT == CRASH_ON_LOAD) abort();
    for (int at = 0; at < 200; ++at) table[at] = succeed;
    table[1] = clGetPlatformInfo;
    table[2] = get_devices;
    table[3] = device_info;
    table[4] = create_from_5;              /* a context */
    table[9] = create_from_3;              /* a queue */
    table[14] = table[26] = create_from_4; /* a buffer, a program */
    table[34] = create_from_2;             /* a kernel */
    table[8] = table[12] = table[20] = table[32] = table[39] = object_info;
    table[30] = build;
    table[33] = build_log;
    table[48] = table[59] = enqueue;
}

#include <cstdio>
#include <initializer_list>

// Each step gives nullptr or a message, which lasts until this thread's next call.
#define TRY(...) do { if (const char *error = (__VA_ARGS__)) return error; } while (false)

namespace {

thread_local char message[1024];

template <typename... Values> const char *failure(const char *format, Values... values)
{
    snprintf(message, sizeof message, format, values...);
    return message;
}

const char *checked(const char *what, cudaError_t status)
{
    if (status == cudaSuccess) return nullptr;
    cudaGetLastError();  // clears it, or the next launch would be blamed
    return failure("CUDA failed at %s: %s.", what, cudaGetErrorString(status));
}

struct Argument { const char *name; const void *start; long long bytes; bool is_written; };

const char *check_arguments(size_t alignment, std::initializer_list<Argument> arguments)
{
    for (const Argument &a : arguments) {
        if (a.bytes == 0) continue;
        if (!a.start) return failure("`%s` is a null pointer.", a.name);
        const size_t start = (size_t)a.start;
        if (start % alignment) return failure("`%s` must start on a multiple of %zu bytes.", a.name, alignment);
        for (const Argument &b : arguments) {
            const bool overlap = start < (size_t)b.start + b.bytes && (size_t)b.start < start + a.bytes;
            if (overlap && b.is_written && b.bytes > 0 && &a != &b)
                return failure("`%s` shares memory with `%s`, which is written.", a.name, b.name);
        }
    }
    return nullptr;
}

}  // namespace

namespace {

// Global memory, which is freed however the launcher returns.
template <typename T> struct Array {
    T *data = nullptr;
    ~Array() { cudaFree(data); }

    const char *allocate(const char *name, std::initializer_list<long long> sides)
    {
        // No side is empty, since an index that fails its check becomes 0. A double cannot wrap to a modest size.
        double bytes = sizeof(T);
        for (long long side : sides) bytes *= side > 1 ? side : 1;
        return checked(name, bytes < 1e15 ? cudaMalloc(&data, (size_t)bytes) : cudaErrorMemoryAllocation);
    }

    // Waits for the kernels, and copies the first elements to the host.
    const char *read(T *to, int count, cudaStream_t stream) const
    {
        TRY(checked("the kernels", cudaMemcpyAsync(to, data, count * sizeof(T), cudaMemcpyDeviceToHost, stream)));
        return checked("the kernels", cudaStreamSynchronize(stream));
    }
};

}  // namespace

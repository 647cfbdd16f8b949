namespace {

// The first check that a kernel fails leaves its number here, counted from 1, and the two halves of the bad value.
struct FaultRecord : Array<int> {
    const char *clear(cudaStream_t stream)
    {
        TRY(allocate("the fault record", {3}));
        return checked("the fault record", cudaMemsetAsync(data, 0, 3 * sizeof(int), stream));
    }

    const char *check(const char *const *messages, cudaStream_t stream) const
    {
        int record[3];
        TRY(read(record, 3, stream));
        return record[0] ? failure(messages[record[0] - 1], record[2] * (1LL << 32) + (unsigned)record[1]) : nullptr;
    }
};

}  // namespace

namespace {

// An image with four floats or halves in each texel. Kernels read it as a texture, and write it as a surface.
struct Texture {
    cudaTextureObject_t texture = 0;
    cudaSurfaceObject_t surface = 0;
    cudaArray_t array = nullptr;
    size_t rows = 0, row_bytes = 0;

    ~Texture()
    {
        cudaDeviceSynchronize();  // after an error, kernels may still be using it
        if (texture) cudaDestroyTextureObject(texture);
        if (surface) cudaDestroySurfaceObject(surface);
        cudaFreeArray(array);
    }

    const char *allocate(const char *name, size_t height, size_t width, int bits)
    {
        rows = height;
        row_bytes = width * 4 * bits / 8;
        const cudaChannelFormatDesc texel = cudaCreateChannelDesc(bits, bits, bits, bits, cudaChannelFormatKindFloat);
        const size_t wide = width ? width : 1, high = height ? height : 1;  // CUDA has no empty arrays
        TRY(checked(name, cudaMallocArray(&array, &texel, wide, high, cudaArraySurfaceLoadStore)));
        cudaResourceDesc resource = {};
        resource.resType = cudaResourceTypeArray;
        resource.res.array.array = array;
        cudaTextureDesc sampler = {};
        sampler.addressMode[0] = sampler.addressMode[1] = cudaAddressModeClamp;
        sampler.filterMode = cudaFilterModePoint;
        sampler.readMode = cudaReadModeElementType;
        TRY(checked(name, cudaCreateTextureObject(&texture, &resource, &sampler, nullptr)));
        return checked(name, cudaCreateSurfaceObject(&surface, &resource));
    }

    [[maybe_unused]] const char *copy_from(const void *data, cudaStream_t stream)
    {
        if (rows == 0 || row_bytes == 0) return nullptr;
        const cudaMemcpyKind kind = cudaMemcpyDeviceToDevice;
        return checked("a copy to a texture",
                       cudaMemcpy2DToArrayAsync(array, 0, 0, data, row_bytes, row_bytes, rows, kind, stream));
    }
};

}  // namespace

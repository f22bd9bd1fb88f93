#include <NvInfer.h>

bool detectMany(nvinfer1::IExecutionContext& context, void* images, void* dets, cudaStream_t stream) {
    context.setOptimizationProfileAsync(1, stream);
    context.setBindingDimensions(0, nvinfer1::Dims4(8, 3, 32, 32));
    void* pointers[] = {images, dets};
    return context.enqueueV2(pointers, stream, nullptr);
}

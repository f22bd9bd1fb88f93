// A TensorRT 8 plugin for Mish, with a common mistake: it computes only the first row of a batch.
//
//   g++ -shared -fPIC row_zero_plugin.cpp -I TENSORRT/include -I CUDA/include \
//       -L TENSORRT/lib -l:libnvinfer.so.8 -ldl -o row_zero.so
#include <NvInferRuntime.h>
#include <dlfcn.h>

#include <cmath>
#include <vector>

using namespace nvinfer1;

namespace {

template <typename... Arguments>
int driver(char const* name, Arguments... arguments) {
    static void* library = dlopen("libcuda.so.1", RTLD_NOW);
    return reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name))(arguments...);
}

struct Mish : IPluginV2DynamicExt {
    int32_t enqueue(PluginTensorDesc const* in, PluginTensorDesc const*, void const* const* inputs,
                    void* const* outputs, void*, cudaStream_t stream) noexcept override {
        size_t row = 1;
        for (int32_t axis = 1; axis < in->dims.nbDims; ++axis) row *= in->dims.d[axis];
        std::vector<float> values(row * in->dims.d[0]);
        driver("cuStreamSynchronize", stream);
        driver("cuMemcpyDtoH_v2", values.data(), inputs[0], row * sizeof(float));
        for (size_t i = 0; i < row; ++i) values[i] *= std::tanh(std::log1p(std::exp(values[i])));
        return driver("cuMemcpyHtoD_v2", outputs[0], values.data(), values.size() * sizeof(float));
    }
    DimsExprs getOutputDimensions(int32_t, DimsExprs const* inputs, int32_t,
                                  IExprBuilder&) noexcept override { return inputs[0]; }
    bool supportsFormatCombination(int32_t at, PluginTensorDesc const* all, int32_t,
                                   int32_t) noexcept override {
        return all[at].type == DataType::kFLOAT && all[at].format == TensorFormat::kLINEAR;
    }
    DataType getOutputDataType(int32_t, DataType const*, int32_t) const noexcept override {
        return DataType::kFLOAT;
    }
    void configurePlugin(DynamicPluginTensorDesc const*, int32_t, DynamicPluginTensorDesc const*,
                         int32_t) noexcept override {}
    size_t getWorkspaceSize(PluginTensorDesc const*, int32_t, PluginTensorDesc const*,
                            int32_t) const noexcept override { return 0; }
    IPluginV2DynamicExt* clone() const noexcept override { return new Mish; }
    char const* getPluginType() const noexcept override { return "Mish"; }
    char const* getPluginVersion() const noexcept override { return "1"; }
    char const* getPluginNamespace() const noexcept override { return ""; }
    void setPluginNamespace(char const*) noexcept override {}
    int32_t getNbOutputs() const noexcept override { return 1; }
    int32_t initialize() noexcept override { return 0; }
    void terminate() noexcept override {}
    size_t getSerializationSize() const noexcept override { return 0; }
    void serialize(void*) const noexcept override {}
    void destroy() noexcept override { delete this; }
};

struct MishCreator : IPluginCreator {
    PluginFieldCollection none{0, nullptr};
    PluginFieldCollection const* getFieldNames() noexcept override { return &none; }
    IPluginV2* createPlugin(char const*, PluginFieldCollection const*) noexcept override {
        return new Mish;
    }
    IPluginV2* deserializePlugin(char const*, void const*, size_t) noexcept override {
        return new Mish;
    }
    char const* getPluginName() const noexcept override { return "Mish"; }
    char const* getPluginVersion() const noexcept override { return "1"; }
    char const* getPluginNamespace() const noexcept override { return ""; }
    void setPluginNamespace(char const*) noexcept override {}
};

}  // namespace

REGISTER_TENSORRT_PLUGIN(MishCreator);

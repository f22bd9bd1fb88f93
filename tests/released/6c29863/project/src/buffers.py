import pycuda.driver as cuda
import tensorrt as trt


def allocate(engine):
    buffers = {}
    for name in engine:
        count = abs(trt.volume(engine.get_tensor_shape(name)))
        buffers[name] = cuda.mem_alloc(count * engine.get_tensor_dtype(name).itemsize)
    return buffers

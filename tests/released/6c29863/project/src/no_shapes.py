import torch


def detect(engine, images):
    context = engine.create_execution_context()
    dets = torch.empty((len(images), 64, 6), device="cuda")
    context.set_tensor_address("images", images.data_ptr())
    context.set_tensor_address("dets", dets.data_ptr())
    context.execute_async_v3(torch.cuda.current_stream().cuda_stream)
    return dets

"""CUDA graphs: a small network spends more time launching kernels than running them."""

from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP_CALLS = 3


class CudaGraph:
    """Captures a function of fixed-shape CUDA tensors at its first call, and replays it after.

    The function must change no state. The tensors that it returns are overwritten by the next call.
    """

    def __init__(self, function: Callable[..., tuple[Tensor, ...]]) -> None:
        self._function = function
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        with torch.cuda.device(inputs[0].device):
            if self._graph is None:
                self._graph = self._capture(inputs)
            for captured, given in zip(self._inputs, inputs, strict=True):
                captured.copy_(given)
            self._graph.replay()
        return self._outputs

    def _capture(self, inputs: tuple[Tensor, ...]) -> torch.cuda.CUDAGraph:
        self._inputs = [each.clone() for each in inputs]
        # cuDNN and cuBLAS set themselves up at first use, which a capture does not allow.
        aside = torch.cuda.Stream()
        aside.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(aside):
            for _ in range(_WARM_UP_CALLS):
                self._function(*self._inputs)
        torch.cuda.current_stream().wait_stream(aside)
        graph = torch.cuda.CUDAGraph()
        # NCCL's own threads go on calling CUDA during the capture.
        with torch.cuda.graph(graph, stream=aside, capture_error_mode="thread_local"):
            self._outputs = self._function(*self._inputs)
        return graph

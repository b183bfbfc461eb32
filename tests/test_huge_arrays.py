"""Offsets and indices beyond 32 bits."""

import numpy as np
import pytest

import pyops

pytestmark = pytest.mark.large


@pytest.mark.parametrize("shape", [(2**32 + 2**20,), (4097, 2**20)], ids=["row", "plane"])
def test_a_plane_of_more_than_2_to_the_32_elements_on_the_cpu(shape):
    # The windows skip nearly everything, so these pages are never backed by memory.
    x = np.zeros(shape, np.uint8)
    x.reshape(-1)[2**32 + 1] = 7
    kernel, stride = (1, 2)[-x.ndim :], (64, 2**20)[-x.ndim :]
    y, index = pyops.max_pool_with_argmax(x, kernel, stride)
    assert (y.flat[-1], index.flat[-1], y.sum()) == (7, 2**32 + 1, 7)
    assert np.array_equal(pyops.max_pool(x, kernel, stride), y)


@pytest.mark.cuda
@pytest.mark.parametrize("shape", [(2**16 + 1, 128, 256), (2**16 + 2, 2**15)], ids=["many", "one"])
def test_more_than_2_to_the_31_elements_on_the_gpu(shape):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available() or torch.cuda.mem_get_info()[0] < 20 << 30:
        pytest.skip("needs PyTorch and 20 GB of free GPU memory")
    x = torch.zeros(shape, dtype=torch.uint8, device="cuda")
    x[..., 1::2, 1::2] = 1
    x.view(-1)[-1] = 7
    y, index = pyops.max_pool_with_argmax(x, (2, 2))
    assert torch.equal(y, x[..., 1::2, 1::2])
    assert index.view(-1)[-1].item() == shape[-2] * shape[-1] - 1
    assert torch.equal(pyops.max_pool(x, (2, 2)), y)
    assert torch.equal(pyops.max_pool_grad_with_argmax(y, index, shape, (2, 2)), x)
    assert torch.equal(pyops.max_pool_grad(x, y, (2, 2)), x)
    del x, y, index
    torch.cuda.empty_cache()

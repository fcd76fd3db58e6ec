import pytest
import torch

from anomexpert.precision import full_float32


def test_autocast_is_off_inside_and_back_afterwards():
    ones = torch.ones(2, 2)
    with torch.autocast("cpu", torch.bfloat16):
        with full_float32(torch.device("cpu")):
            assert (ones @ ones).dtype == torch.float32
        assert (ones @ ones).dtype == torch.bfloat16


def test_tf32_is_off_on_cuda_and_back_after_an_error():
    backends = (torch.backends.cudnn.conv, torch.backends.cuda.matmul)
    before = [backend.fp32_precision for backend in backends]
    with pytest.raises(KeyError), full_float32(torch.device("cuda")):
        assert [backend.fp32_precision for backend in backends] == ["ieee", "ieee"]
        raise KeyError
    assert [backend.fp32_precision for backend in backends] == before != ["ieee", "ieee"]
    # PyTorch refuses to answer this older question while the newer flags disagree with it.
    assert torch.backends.cudnn.allow_tf32

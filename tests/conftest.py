import os

import pytest
import torch

os.environ["WANDB_MODE"] = "offline"
os.environ["HF_HUB_OFFLINE"] = "1"
# The tests run side by side, and so do the commands that they start.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def reference_values():
    """The formula u(k) that the reference outputs were computed from, for a given shape."""

    def values(*shape):
        count = torch.Size(shape).numel()
        index = torch.arange(count)
        return (((31 * index**2 + 17 * index + count) % 1009) / 1009 - 0.5).reshape(shape)

    return values


@pytest.fixture(scope="session")
def text_encoder(tmp_path_factory):
    """The folder of a tiny BERT with random weights."""
    from transformers import BertConfig, BertModel, BertTokenizer

    folder = tmp_path_factory.mktemp("bert")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "normal", "heart", "skull", "gap"]
    BertTokenizer({word: index for index, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    BertModel(BertConfig(vocab_size=9, num_hidden_layers=1, **sizes)).save_pretrained(folder)
    return str(folder)

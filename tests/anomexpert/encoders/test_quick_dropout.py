import pytest
import torch

from anomexpert.encoders.neck import QuickDropout


@pytest.mark.parametrize("share", [0.1, 0.6])
def test_it_drops_its_share_of_the_values_independently_and_keeps_their_mean(share):
    torch.manual_seed(0)
    outputs = QuickDropout(share)(torch.ones(200_001, 4))
    assert outputs.unique().tolist() == pytest.approx([0, 1 / (1 - share)])
    # The four values of a row come from one random number.
    assert (outputs == 0).float().mean(dim=0).tolist() == pytest.approx([share] * 4, abs=0.005)
    assert (outputs.T.corrcoef() - torch.eye(4)).abs().max() < 0.01


def test_it_follows_the_seed_and_does_nothing_in_evaluation():
    dropout, inputs = QuickDropout(0.5), torch.randn(7, 9)
    torch.manual_seed(0)
    first, second = dropout(inputs), dropout(inputs)
    torch.manual_seed(0)
    assert dropout(inputs).equal(first) and not first.equal(second)
    assert dropout.eval()(inputs).equal(inputs)
